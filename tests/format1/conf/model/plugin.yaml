name: plugin
backbone: format1.plugins:build_backbone
feature_dim: 8
