# @package _global_
# The search grid of OpenOOD v1.5, which runs ASH-B.
defaults:
  - override /approach: ash

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      ash.variant: b
      ash.percentile: 65,70,75,80,85,90,95
