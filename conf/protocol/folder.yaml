# @package _global_
defaults:
  - override /model: resnet18
  - override /recipe: modern
protocol:
  name: folder
  loader: folder
  root: ${data.root}
  file: null
  known: null
  negative: null
  unknown: null
  split: 0
  path_column: null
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
trainer:
  max_epochs: 30
