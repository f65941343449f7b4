name: nearest_mean
scorer: format1.plugins.NearestMean
settings:
  norm: 1.0
