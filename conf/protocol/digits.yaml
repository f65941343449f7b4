# @package _global_
defaults:
  - override /model: resnet18
protocol:
  name: digits
  loader: digits
data:
  image_size: ${pretrained_size_or:32}
  crop_fraction: ${own_preprocessing_or:crop_fraction,1.0}
  flip: false
trainer:
  max_epochs: 10
