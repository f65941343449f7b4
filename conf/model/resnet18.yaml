name: resnet18
backbone: resnet
depth: 18
feature_dim: auto
weights: ${pretrained_with_checkpoint_or:scratch}
checkpoint: null
checkpoint_prefix: null
class_map: null
