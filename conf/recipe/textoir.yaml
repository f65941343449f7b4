# @package _global_
# The training that TEXTOIR's methods share (Zhang et al., 2021).
defaults:
  - thesis
  - override /model: textoir
  - override /optimizer: bert_adamw
  - _self_
data:
  batch_size: 128
optimizer:
  backbone_lr: null
  schedule: linear
  warmup_epochs: 10
trainer:
  max_epochs: 100
  early_stop_epochs: 10
threshold:
  probability: ${default_probability:0.5}
