# @package _global_
# PROSER's loss coefficients and its mixup parameter, around the thesis's values.
# class_weight stays 1, since a factor on all three coefficients acts as one on the learning rate.
defaults:
  - override /approach: proser

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      proser.mixup_weight: 0.01,0.1,1.0
      proser.dummy_weight: 0.1,1.0,10.0
      proser.mixup_alpha: 0.2,1.0
