name: resnet18_32
backbone: small_resnet
depth: 18
mean: null  # null is ImageNet's. A published recipe sets its own.
std: null
feature_dim: null
weights: ${pretrained_with_checkpoint_or:scratch}
checkpoint: null
checkpoint_prefix: null
class_map: null
