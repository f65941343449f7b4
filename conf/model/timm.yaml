name: timm
backbone: timm
architecture: resnet50.a1_in1k
weights: scratch  # or finetune, or frozen
image_size: ${data.image_size}
feature_dim: 512
