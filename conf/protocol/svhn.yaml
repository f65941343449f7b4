# @package _global_
defaults: [cifar10, _self_]
protocol:
  name: svhn
  dataset: svhn
data:
  image_size: ${pretrained_size_or:32}
  flip: false
trainer:
  max_epochs: 50
