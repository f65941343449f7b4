# @package _global_
# Larson et al. (2019): 150 known intents. Out-of-scope queries are negatives in train and val, unknowns in test.
defaults: [text, _self_]
protocol:
  name: clinc150
  out_of_scope: oos
  calibration_share: null
data:
  allow_duplicates: true  # The published splits share a few queries.
