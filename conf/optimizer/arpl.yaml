# That of recipe=arpl.
defaults: [vaze, _self_]
lr: ${by_value:${.name},{sgd:0.1},0.001}
