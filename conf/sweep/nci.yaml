# @package _global_
# The search grid of OpenOOD v1.5.
defaults:
  - override /approach: nci

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      nci.alpha: 0.0001,0.001,0.01,0.1
