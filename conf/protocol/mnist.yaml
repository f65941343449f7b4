# @package _global_
defaults: [cifar10, _self_]
protocol:
  name: mnist
  dataset: mnist
data:
  image_size: ${pretrained_size_or:28}
  flip: false
trainer:
  max_epochs: 20
