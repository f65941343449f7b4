# A Bayesian search over EVM's settings. The first trial trains the network, and the others reuse it.
#   wandb sweep --project osr_bench examples/wandb_sweep.yaml
#   wandb agent ENTITY/osr_bench/SWEEP_ID
name: evm on digits
method: bayes
run_cap: 30
metric:
  name: val/selection
  goal: maximize
parameters:
  evm.tail_size:
    values: [10, 25, 50, 75, 100, 150, 300]
  evm.distance_multiplier:
    min: 0.1
    max: 1.0
# Fixed settings go here. A trial is one job, so there is no Hydra -m after osr_bench.
command:
  - ${env}
  - ${interpreter}
  - -m
  - osr_bench
  - protocol=digits
  - approach=evm
  - ${args_no_hyphens}
