name: resnet152
backbone: resnet
depth: 152
feature_dim: 512
