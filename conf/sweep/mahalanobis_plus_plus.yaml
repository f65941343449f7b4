# @package _global_
# The paper and OpenOOD search nothing: their shrinkage is 0.
defaults:
  - override /approach: mahalanobis_plus_plus

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      mahalanobis_plus_plus.shrinkage: 0,0.01,0.1,0.5
