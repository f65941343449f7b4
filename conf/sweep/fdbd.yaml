# @package _global_
# The search grid of OpenOOD v1.5.
defaults:
  - override /approach: fdbd

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      fdbd.distance_as_normalizer: true,false
