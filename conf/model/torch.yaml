# Further keys, as in +model.num_classes=6, are the arguments of the architecture.
name: torch
backbone: torch
architecture: ???  # The import path of an nn.Module class, or of a function that returns one.
has_head: true
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
image_size: ${data.image_size}
feature_dim: auto
weights: ${pretrained_with_checkpoint_or:scratch}
checkpoint: null
checkpoint_prefix: null
class_map: null
