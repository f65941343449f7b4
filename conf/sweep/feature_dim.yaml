# @package _global_
# OpenMax and EVM on softmax and EOS networks, by the width of the feature layer.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.feature_dim: 8,32,128,512,2048
      approach@base: softmax,eos
      approach: openmax,evm
