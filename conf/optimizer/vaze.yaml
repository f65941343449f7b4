# That of recipe=vaze. Adam has torch's default betas.
name: ${by_dataset:{tiny_imagenet:adam},sgd}
lr: ${by_dataset:{tiny_imagenet:${by_loss:{arpl:0.001},0.01},cub:0.001,cars:0.001,aircraft:0.001},0.1}
momentum: ${by_value:${.name},{sgd:0.9},null}
weight_decay: ${by_value:${.name},{sgd:0.0001},0.0}
