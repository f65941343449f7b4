# @package _global_
# Each loss that trains on negatives, and softmax, as the negatives move from near the known classes to far.
defaults:
  - override /protocol: graded

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      protocol.level: range(${protocol.level_count})
      approach: softmax,eos,objectosphere,oe,energy,garbage,bcr
