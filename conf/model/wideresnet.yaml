name: wideresnet
backbone: wide_resnet
depth: 40
widen: 2
feature_dim: 128
