# @package _global_
# A frozen sentence encoder and a kernel regression. Nothing is trained by gradient descent.
defaults:
  - thesis
  - override /model: minilm
  - override /approach: kernel_ridge
  - _self_
