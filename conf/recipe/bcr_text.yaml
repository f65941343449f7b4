# @package _global_
# Section D of Cho and Choo's supplement.
defaults:
  - thesis
  - override /optimizer: adam_text
  - _self_
optimizer:
  schedule: cosine
trainer:
  max_epochs: 15
  precision: 32  # The network is too small for mixed precision to pay.
# Under this recipe's Adam, the values recalled from the paper train well.
distance: {scale: 1.0, mean_rms: null}
bcr: {scale: 1.0, mean_rms: null, weight: 5.0}
