# Later entries win, and the command line wins over all. docs/configuration.md explains each key.
defaults:
  - _self_
  - model: resnet50
  - optimizer: adam
  - trainer: default
  - logger: wandb
  - approach: softmax
  - approach@base: softmax
  - recipe: thesis
  - protocol: digits
  - sweep: null
  - override hydra/sweeper: planning
  - override hydra/help: osr_bench
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
cache_dir: ${oc.env:OSR_BENCH_CACHE,${oc.env:XDG_CACHE_HOME,'~/.cache'}/osr_bench}
compile: auto  # Where the run is long enough to repay it.

protocol:  # Each is a list of noise, fooling and adversarial, on any image protocol.
  synthetic_unknowns: []
  synthetic_negatives: []

# count is per generator, and null chooses by the data. epsilon is the L-infinity budget, of 255.
synthetic:
  unknowns: {count: null, epsilon: 8, steps: 20}
  negatives: {count: null, epsilon: 8, steps: 20, mode: add}

data:
  root: null
  allow_missing: false
  allow_duplicates: false
  workers: null  # null chooses by the device and the cores
  cache: null  # null caches decoded images if the disk has room
  padding: 0
  randaugment: {num_ops: 0, magnitude: null, variant: torchvision}  # null is 9
  color_jitter: {brightness: 0, contrast: 0, saturation: 0, hue: 0}

optimizer:
  warmup_epochs: null
  milestones: null
  gamma: null  # null is 0.1
  restart_period: null
  restart_multiplier: null  # null is 1
  restart_variant: null  # null is torch
  min_lr: null  # null is 0
  backbone_lr: ${default_backbone_lr:}  # null is optimizer.lr

callbacks: {}

threshold: {tpr: null, probability: null}  # Without either, the approach's own or the most accurate on val.

eos:
  negative_weight: 1.0

evm:
  tail_size: 75
  distance_multiplier: 0.5
  cover_threshold: 1.0
  distance: cosine
  use_negatives: ${evm.negative_class}
  negative_class: false

openmax:
  tail_size: 20
  distance_multiplier: 3.0
  alpha: 3
  distance: cosine

proser:
  num_dummies: 3
  epochs: 10
  batch_size: 32
  lr: 0.0001
  momentum: 0.9
  weight_decay: 0.0005
  mixup_alpha: 1.0
  mixup_weight: 0.1
  class_weight: 1.0
  dummy_weight: 1.0
  bias: true
  bias_quantile: 0.05

adb: {epochs: 100, lr: 0.05}
kernel_ridge: {gamma: 2.5, penalty: 0.1, landmark_count: 4096}
objectosphere: {radius: 20.0, weight: 0.001}
oe: {weight: 0.5}
energy: {weight: 0.1, known_margin: -25.0, negative_margin: -7.0}
distance: {scale: 0.005, mean_rms: 5.0}
bcr: {scale: 0.05, mean_rms: 1.0, weight: 0.5}
arpl: {weight: 0.1, temperature: 1.0}
logitnorm: {temperature: 0.04}
ood: {detector: ViM, arguments: {}}

# null chooses by the data, as docs/scorers.md describes.
knn: {k: null}
nnguide: {k: 10, bank_fraction: null}
mahalanobis: {shrinkage: null}
relative_mahalanobis: {shrinkage: null}
mahalanobis_plus_plus: {shrinkage: null}
vim: {dimension: null}
react: {percentile: 90}
ash: {percentile: null, variant: s}
scale: {percentile: 85}
gen: {gamma: 0.1, top_classes: 100}
fdbd: {distance_as_normalizer: true}
nci: {alpha: 0.0001}

hydra:
  # With microseconds, so that commands started together do not share a directory.
  run:
    dir: multirun/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d_%H-%M-%S_%f}
  output_subdir: null
  job:
    name: osr_bench
    chdir: false
