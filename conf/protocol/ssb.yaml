# @package _global_
# The Semantic Shift Benchmark of Vaze et al.
defaults:
  - override /model: resnet50
  - override /recipe: vaze
protocol:
  name: ssb
  loader: ssb
  root: ${data.root}
  dataset: cub  # cub, cars, aircraft or imagenet
  unknown_root: null  # ImageNet-21k's directory, if it is not data.root
  val_share: ${val_share_if_selecting:0.1}  # Otherwise 0: all training images train, as published.
  allow_missing: ${data.allow_missing}
model:
  feature_dim: ${if_trained:null,auto}  # The published network has no layer between the backbone and the head.
data:
  image_size: ${pretrained_size_or:${by_dataset:{imagenet:224},448}}
  crop_fraction: ${own_preprocessing_or:crop_fraction,${by_dataset:{imagenet:0.875},1.0}}
  keep_aspect: ${own_preprocessing_or:keep_aspect,${by_dataset:{imagenet:shorter_side},false}}
