name: resnet34
backbone: resnet
depth: 34
feature_dim: 512
