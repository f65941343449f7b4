# @package _global_
defaults: [cifar10, _self_]
protocol:
  name: fashion_mnist
  dataset: fashion_mnist
data:
  image_size: ${pretrained_size_or:28}
  flip: true
trainer:
  max_epochs: 30
