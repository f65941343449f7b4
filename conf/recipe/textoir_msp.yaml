# @package _global_
# TEXTOIR's MSP baseline.
defaults: [textoir, _self_]
model:
  last_layer: {activation: tanh}
optimizer:
  lr: ${by_dataset:{stackoverflow:0.00005},0.00002}
trainer:
  early_stop_epochs: ${by_dataset:{stackoverflow:20},15}
