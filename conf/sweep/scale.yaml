# @package _global_
# The search grid of OpenOOD v1.5.
defaults:
  - override /approach: scale

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      scale.percentile: 65,70,75,80,85,90,95
