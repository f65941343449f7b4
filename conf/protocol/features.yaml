# @package _global_
protocol:
  name: features
  loader: features
  inputs: features
  root: ${data.root}
trainer:
  max_epochs: 30
