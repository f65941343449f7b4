name: transformers
backbone: transformers
inputs: ${oc.select:protocol.inputs,images}
modality: ${.inputs}
architecture: ???  # A name on the Hugging Face hub, or a directory.
revision: null
pooling: null  # null is the model's own
trust_remote_code: false
image_size: ${data.image_size}
feature_dim: auto
weights: ${pretrained_with_checkpoint_or:frozen}
checkpoint: null
checkpoint_prefix: null
class_map: null
