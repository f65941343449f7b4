# TEXTOIR's classifier: BERT with only its last layer trained, then a dense layer.
name: textoir
backbone: transformers
inputs: text
modality: text
architecture: google-bert/bert-base-uncased
revision: null
image_size: 0
last_layer:
  length: ${by_dataset:{oos:30,stackoverflow:45},55}
  activation: relu
  frozen_dropout: false  # true is TEXTOIR's, and runs the frozen layers again in each epoch.
feature_dim: null
weights: finetune
