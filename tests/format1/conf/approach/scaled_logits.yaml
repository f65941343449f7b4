name: scaled_logits
module: format1.plugins.ScaledLogits
scorer: osr_bench.posthoc.MaxSoftmax
settings:
  initial_scale: 3.0
