# @package _global_
# OpenOOD v1.5 (Zhang et al., 2023). Images of up to 64 px train like its CIFAR, and larger ones like its ImageNet-200.
defaults:
  - thesis
  - override /optimizer: openood
  - _self_
model:
  mean: ${own_normalization_or:${by_dataset:{cifar10:[0.4914,0.4822,0.4465],cifar100:[0.5071,0.4867,0.4408]},[0.485,0.456,0.406]}}
  std: ${own_normalization_or:${by_dataset:{cifar10:[0.2470,0.2435,0.2616],cifar100:[0.2675,0.2565,0.2761]},[0.229,0.224,0.225]}}
data:
  crop_fraction: ${own_preprocessing_or:crop_fraction,${by_image_size:64,1.0,0.875}}
  keep_aspect: ${own_preprocessing_or:keep_aspect,shorter_side}
  min_area: ${if_trained:${by_image_size:64,1.0,0.08},1.0}
  flip: ${if_trained:true,false}
  rotation: 0
  padding: ${if_trained:${by_image_size:64,4,0},0}
  batch_size: ${by_image_size:64,128,256}
optimizer:
  schedule: cosine
  min_lr: ${by_value:${.schedule},{cosine:0.000001,cosine_restarts:0.000001},null}
trainer:
  max_epochs: ${by_image_size:64,100,90}
