# @package _global_
# EVM without negatives, with negatives in its tails, and with negatives as a class of their own.
defaults:
  - override /approach: evm

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      evm: "{use_negatives:false},{use_negatives:true},{negative_class:true}"
