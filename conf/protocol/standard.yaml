# @package _global_
# The class splits of ARPL and Vaze et al. Average over protocol.split=0,1,2,3,4.
defaults:
  - override /model: vgg32
  - override /recipe: vaze
protocol:
  name: standard
  loader: standard
  root: ${data.root}
  dataset: cifar10  # mnist, svhn, cifar10, cifar_plus_10, cifar_plus_50 or tiny_imagenet
  split: 0
  unknown_root: null  # CIFAR-100's directory or .npz file, if it is not in data.root
  val_share: ${val_share_if_selecting:0.1}  # Otherwise 0: all training images train, as published.
  allow_missing: ${data.allow_missing}
  download: false
data:
  image_size: ${pretrained_size_or:${by_dataset:{tiny_imagenet:64},32}}
  crop_fraction: ${own_preprocessing_or:crop_fraction,1.0}
  keep_aspect: ${own_preprocessing_or:keep_aspect,false}
