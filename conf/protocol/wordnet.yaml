# @package _global_
protocol:
  name: wordnet
  loader: wordnet
  file: null
  root: ${data.root}
  allow_missing: ${data.allow_missing}
data:
  root: ${oc.env:IMAGENET_ROOT,null}
