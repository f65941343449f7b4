# @package _global_
# The paper and OpenOOD search nothing: their shrinkage is 0.
defaults:
  - override /approach: relative_mahalanobis

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      relative_mahalanobis.shrinkage: 0,0.01,0.1,0.5
