# @package _global_
# Setting 1: six known and four unknown classes. Average over protocol.split=0,1,2,3,4.
defaults:
  - override /model: resnet18
protocol:
  name: cifar10
  loader: small
  root: ${data.root}
  dataset: cifar10
  known: 6
  negative: null
  unknown: null
  split: 0
  background: null
  background_classes: null
  unknown_sets: []
  val_share: 0.1
  download: false
data:
  image_size: ${pretrained_size_or:32}
  crop_fraction: ${own_preprocessing_or:crop_fraction,1.0}
  flip: true
trainer:
  max_epochs: 100
