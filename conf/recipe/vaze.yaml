# @package _global_
# Vaze, Han, Vedaldi and Zisserman (2022), by paper_hyperparameters.csv of their code, which has other rows for
# the ARPL loss. It has no row for Cars, which takes CUB's. Any other data takes that of CIFAR+N.
defaults:
  - thesis
  - override /optimizer: vaze
  - _self_
model:
  mean: ${own_normalization_or:${by_dataset:{imagenet:[0.485,0.456,0.406]},[0.4914,0.4822,0.4465]}}
  std: ${own_normalization_or:${by_dataset:{imagenet:[0.229,0.224,0.225]},[0.2023,0.1994,0.2010]}}
data:
  crop_fraction: ${own_preprocessing_or:crop_fraction,1.0}
  flip: ${if_trained:true,false}
  rotation: 0
  padding: ${if_trained:4,0}
  randaugment:
    num_ops: ${if_trained:${by_dataset:{cub:2,cars:2,aircraft:2},1},0}
    magnitude: >-
      ${by_value:${.num_ops},{0:null},${by_dataset:{mnist:8, svhn:18, cifar10:${by_loss:{arpl:15},6},
      tiny_imagenet:9, cub:30, cars:30, aircraft:${by_loss:{arpl:18},15}},6}}
    variant: ${by_value:${.num_ops},{0:torchvision},${by_dataset:{mnist:vaze_digits,svhn:vaze_digits},vaze}}
  batch_size: ${by_dataset:{cub:32,cars:32,aircraft:32},128}
optimizer:
  schedule: cosine_restarts
  warmup_epochs: 10
  restart_period: ${by_value:${.schedule},{cosine_restarts:200},null}
  restart_variant: ${by_value:${.schedule},{cosine_restarts:vaze},null}
  min_lr: ${by_value:${.schedule},{cosine_restarts:${lowest_lr_times:0.001},cosine:${lowest_lr_times:0.001}},null}
trainer:
  max_epochs: 600
  monitor: ${if_trained:epoch,null}
  # The arguments are the published smoothing and the number of known classes.
  label_smoothing: >-
    ${target_smoothing:${by_dataset:{tiny_imagenet:0.9, cub:${by_loss:{arpl:0.2},0.3},
    cars:${by_loss:{arpl:0.2},0.3}, aircraft:${by_loss:{arpl:0.1},0.2}},0},
    ${by_dataset:{tiny_imagenet:20,cub:100,cars:98,aircraft:50},null}}
