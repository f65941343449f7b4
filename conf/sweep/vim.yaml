# @package _global_
# The search grid of OpenOOD v1.5.
defaults:
  - override /approach: vim

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      vim.dimension: 256,1000
