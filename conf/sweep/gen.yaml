# @package _global_
# The search grid of OpenOOD v1.5.
defaults:
  - override /approach: gen

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      gen.gamma: 0.01,0.1,0.5,1,2,5,10
      gen.top_classes: 10,50,100,200,500,1000
