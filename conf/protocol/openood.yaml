# @package _global_
# OpenOOD v1.5, from its own image lists.
defaults:
  - override /model: openood
  - override /recipe: openood
protocol:
  name: openood
  loader: openood
  root: ${data.root}
  dataset: cifar10  # cifar10, cifar100, imagenet200 or imagenet1k
  allow_missing: ${data.allow_missing}
data:
  image_size: ${pretrained_size_or:${by_dataset:{cifar10:32,cifar100:32},224}}
  crop_fraction: ${own_preprocessing_or:crop_fraction,${by_dataset:{cifar10:1.0,cifar100:1.0},0.875}}
  keep_aspect: ${own_preprocessing_or:keep_aspect,shorter_side}
