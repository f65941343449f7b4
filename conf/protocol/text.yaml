# @package _global_
defaults:
  - override /model: gru
  - override /recipe: bcr_text
protocol:
  name: text
  loader: text
  inputs: text
  root: ${data.root}
  known: null
  negative: null
  unknown: null
  split: 0
  background: null
  out_of_scope: null
  text_column: null
  label_column: null
  split_column: null
  train_split: null
  val_split: null
  test_split: null
  unused_split: null
  ignore_splits: false
  val_share: 0.2
  test_share: 0.2
  calibration_share: 0.5
  max_length: 128
  min_count: 2
