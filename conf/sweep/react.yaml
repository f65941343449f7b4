# @package _global_
# The search grid of OpenOOD v1.5.
defaults:
  - override /approach: react

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      react.percentile: 85,90,95,99
