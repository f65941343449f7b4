# @package _global_
# The search grid of OpenOOD v1.5.
defaults:
  - override /approach: knn

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      knn.k: 50,100,200,500,1000
