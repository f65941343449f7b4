max_epochs: 200
label_smoothing: 0
monitor: null  # null is the loss's own
early_stop_epochs: null  # Epochs without a better monitor, after which training stops.
precision: auto  # Mixed where the hardware has it natively.
accelerator: auto
devices: 1
num_nodes: 1
cuda_graph: auto  # Where a replay gives the results of eager steps.
