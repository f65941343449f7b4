name: bert_adamw
lr: 0.00002
beta1: 0.9
beta2: 0.999
eps: 0.000001
weight_decay: 0.01
