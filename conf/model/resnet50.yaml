name: resnet50
backbone: resnet
depth: 50
feature_dim: 512
