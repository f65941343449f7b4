# @package _global_
# How Chen, Peng, Wang and Tian (2021) train ARPL and its softmax baseline. approach=arpl selects their loss.
defaults:
  - thesis
  - override /optimizer: arpl
  - _self_
model:
  mean: ${own_normalization_or:[0.0,0.0,0.0]}
  std: ${own_normalization_or:[1.0,1.0,1.0]}
data:
  crop_fraction: ${own_preprocessing_or:crop_fraction,1.0}
  flip: ${if_trained:${by_dataset:{mnist:false},true},false}
  rotation: 0
  padding: ${if_trained:${by_dataset:{mnist:0},4},0}
  batch_size: 64
optimizer:
  schedule: step
  milestones: ${by_value:${.schedule},{step:[30,60,90]},null}
trainer:
  max_epochs: 100
  monitor: ${if_trained:epoch,null}
