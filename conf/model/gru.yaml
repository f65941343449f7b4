name: gru
backbone: gru
inputs: text
embedding_dim: 50
width: 128
layers: 2
feature_dim: 128
