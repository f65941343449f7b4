# @package _global_
# Noise, fooling and adversarial unknowns, on softmax and EOS networks under five scorers.
protocol:
  synthetic_unknowns: [noise, fooling, adversarial]
  synthetic_negatives: [noise, fooling, adversarial]
synthetic:
  negatives:
    mode: fallback  # EOS trains on the protocol's own negatives, if it has any.

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      approach@base: softmax,eos
      approach: msp,maxlogit,knn,openmax,evm
