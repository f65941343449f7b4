# @package _global_
protocol:
  name: "3"
  loader: imagenet
  variant: ${protocol.name}
  root: ${data.root}
  allow_missing: ${data.allow_missing}
data:
  root: ${oc.env:IMAGENET_ROOT,null}

# What the thesis chose on validation.
evm: {tail_size: 150, distance_multiplier: 0.4}
openmax: {tail_size: 1000, distance_multiplier: 2.0, alpha: 5}
proser: {num_dummies: 20}
