name: resnet101
backbone: resnet
depth: 101
feature_dim: auto
weights: ${pretrained_with_checkpoint_or:scratch}
checkpoint: null
checkpoint_prefix: null
class_map: null
