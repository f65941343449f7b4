# @package _global_
defaults:
  - override /approach: evm  # There are no logits.
protocol:
  name: oletter
  loader: letter
  inputs: features
  root: ${data.root}
  known: 15
  negative: null  # A number takes that many of the other 11 letters, to choose settings on validation.
  unknown: null
  split: 0
  val_share: 0.1
