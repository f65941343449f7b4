# @package _global_
# TEXTOIR's open intent detection. Average over protocol.split=0,1,...,9.
defaults:
  - override /recipe: intent
protocol:
  name: intent
  loader: intent
  inputs: text
  root: ${data.root}
  dataset: banking
  known_ratio: 0.5
  split: 0
threshold:
  tpr: ${default_tpr:0.86}
