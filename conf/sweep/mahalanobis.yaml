# @package _global_
# The paper and OpenOOD search nothing: their shrinkage is 0.
defaults:
  - override /approach: mahalanobis

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      mahalanobis.shrinkage: 0,0.01,0.1,0.5
