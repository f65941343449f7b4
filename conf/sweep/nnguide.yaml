# @package _global_
# OpenOOD v1.5 has the one point k=100. The paper's is k=10.
defaults:
  - override /approach: nnguide

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      nnguide.bank_fraction: 0.01
      nnguide.k: 10,100
