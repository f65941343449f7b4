# Names that the manual of release 0.1.0 documents, separated by spaces.
commands:
  cache: --dir --yes
  dashboard: --project --entity --settings
  export: --trust --cache-dir --device
  predict: --fpr --accept --out --trust --cache-dir --device
  protocol: --csv
  report: --out --nearest --full
  thesis: --list --out --protocols --config-dir
make_targets: demo test lint thesis slurm soak bench
script_flags:
  tests/soak.py: --kills
  benchmarks/__main__.py: --vast --images --features --cifar --compile --only
extras: ood joblib slurm dashboard
environment: IMAGENET_ROOT OSR_BENCH_CACHE OSR_BENCH_DATA OSR_BENCH_TRACEBACK MASTER_ADDR MASTER_PORT WANDB_PROJECT
  WANDB_MODE WANDB_ERROR_REPORTING
attributes:
  osr_bench: load
  osr_bench.posthoc: COSTARR EVM GHOST OOD EnergyScore Entropy MaxLogit MaxSoftmax OpenMax PostMax ProbabilityTimesMagnitude
    Grid Head Prediction Scorer
  osr_bench.posthoc:Scorer: fit predict predict_proba grid learn score learned recall needs_logits needs_training_set
    needs_head
  osr_bench.metrics: OSCR oscr_curve best_accuracy_threshold figures_at_threshold threshold_at_fpr threshold_at_tpr
  osr_bench.metrics:Curve: summary auoscr
  osr_bench.training:OpenSetModule: loss negatives monitor
  osr_bench.report: chosen_settings
  osr_bench.protocols.wordnet: load_tree
  osr_bench.protocols.derivation: derive
  osr_bench.models.network: Backbone
  osr_bench.protocols.protocol: Protocol
  osr_bench.errors: InputError
parameters:
  osr_bench:load: folder fpr accept trust cache_dir device
  osr_bench.metrics:OSCR.__init__: fprs
  osr_bench.metrics:OSCR.update: label score target index
  osr_bench.posthoc:Scorer.fit: features labels logits head
  osr_bench.posthoc:Scorer.predict: features logits
  osr_bench.posthoc:EVM: tail_size distance_multiplier cover_threshold distance use_negatives
  osr_bench.posthoc:OOD: detector arguments
  osr_bench.posthoc:MaxSoftmax: extra_outputs
  osr_bench.posthoc:OpenMax: tail_size distance_multiplier alpha distance
trainer_arguments:
  accumulate_grad_batches: 1
  benchmark: false
  check_val_every_n_epoch: 1
  detect_anomaly: false
  deterministic: false
  fast_dev_run: false
  gradient_clip_algorithm: norm
  gradient_clip_val: 1.0
  limit_train_batches: 2
  profiler: null
  sync_batchnorm: false
groups:
  approach: arpl bcr costarr distance energy energy_score entropy eos evm garbage ghost maxlogit msp objectosphere
    oe ood openmax postmax proser softmax
  hydra/launcher: parallel slurm
  logger: csv wandb
  model: gru resnet101 resnet152 resnet18 resnet34 resnet50 timm wideresnet
  optimizer: adam adam_text sgd
  optimizer/thesis: adam_0.00001_0.9_0.999 adam_0.0001_0.9_0.999 adam_0.001_0.6_0.999 adam_0.001_0.7_0.9 adam_0.001_0.7_0.999
    adam_0.001_0.8_0.999 adam_0.001_0.9_0.999 adam_0.01_0.9_0.999 sgd_0.0001_0.9 sgd_0.001_0.9 sgd_0.01_0.6
    sgd_0.01_0.9 sgd_0.1_0.9
  protocol: 1 2 3 cifar10 cifar10_setting2 clinc150 digits fashion_mnist features folder mnist oletter svhn
    text wacv1 wacv2 wacv3 wordnet
  recipe: bcr_text modern thesis
  sweep: evm matrix openmax optimizers proser
config_keys:
  protocol=digits:
    ? ''
    : seed cache_dir compile data eos evm openmax proser objectosphere oe energy distance bcr arpl ood model
      optimizer trainer logger approach base protocol
    data: root allow_missing workers cache image_size crop_fraction keep_aspect min_area flip rotation batch_size
    eos: negative_weight
    evm: tail_size distance_multiplier cover_threshold distance use_negatives
    openmax: tail_size distance_multiplier alpha distance
    proser: num_dummies epochs batch_size lr momentum weight_decay mixup_alpha mixup_weight class_weight dummy_weight
      bias bias_quantile
    objectosphere: radius weight
    oe: weight
    energy: weight known_margin negative_margin
    distance: scale
    bcr: scale weight
    arpl: weight temperature
    ood: detector arguments
    model: name backbone depth feature_dim
    optimizer: name lr beta1 beta2 weight_decay schedule
    trainer: max_epochs precision accelerator devices num_nodes
    logger: name project entity group tags mode
    protocol: name loader
    approach: name module scorer
    base: name module scorer
  protocol=1:
    protocol: name loader variant root allow_missing
  protocol=2:
    protocol: name loader variant root allow_missing
  protocol=3:
    protocol: name loader variant root allow_missing
  protocol=cifar10:
    protocol: name loader root dataset known negative unknown split background background_classes unknown_sets
      val_share download
  protocol=cifar10_setting2:
    protocol: name loader root dataset known negative unknown split background background_classes unknown_sets
      val_share download
  protocol=clinc150:
    protocol: name loader inputs root known negative unknown split background out_of_scope text_column label_column
      split_column val_share test_share max_length min_count
  protocol=fashion_mnist:
    protocol: name loader root dataset known negative unknown split background background_classes unknown_sets
      val_share download
  protocol=features:
    protocol: name loader inputs root
  protocol=folder:
    protocol: name loader root file known negative unknown split path_column label_column split_column val_share
      test_share
  protocol=mnist:
    protocol: name loader root dataset known negative unknown split background background_classes unknown_sets
      val_share download
  protocol=oletter:
    protocol: name loader inputs root known negative unknown split val_share
  protocol=svhn:
    protocol: name loader root dataset known negative unknown split background background_classes unknown_sets
      val_share download
  protocol=text:
    protocol: name loader inputs root known negative unknown split background out_of_scope text_column label_column
      split_column val_share test_share max_length min_count
  protocol=wacv1:
    protocol: name loader variant root allow_missing
  protocol=wacv2:
    protocol: name loader variant root allow_missing
  protocol=wacv3:
    protocol: name loader variant root allow_missing
  protocol=wordnet:
    protocol: name loader file root allow_missing
  model=gru:
    model: name backbone inputs embedding_dim width layers feature_dim
  model=resnet101:
    model: name backbone depth feature_dim
  model=resnet152:
    model: name backbone depth feature_dim
  model=resnet18:
    model: name backbone depth feature_dim
  model=resnet34:
    model: name backbone depth feature_dim
  model=resnet50:
    model: name backbone depth feature_dim
  model=timm:
    model: name backbone architecture weights image_size feature_dim
  model=wideresnet:
    model: name backbone depth widen feature_dim
  optimizer=adam:
    optimizer: name lr beta1 beta2 weight_decay schedule
  optimizer=adam_text:
    optimizer: name lr beta1 beta2 weight_decay schedule
  optimizer=sgd:
    optimizer: name lr momentum weight_decay schedule
