data:
  train: table.csv
  hide_labels: 0.0
loss:
  _target_: bce
  pos_weight: null
encoder:
  _target_: mlp
  hidden: 6
  linear: 2
  dropout: 0.5
  input_dropout: null
  scaling: auto
  skip_path: true
head:
  _target_: linear
  negatives: null
decision:
  _target_: balanced_f1
  smoothing: 0.9
  macro_weight: 4.0
  at_least_one: false
trainer:
  epochs: 5
  batch_size: 16
  accumulate: 1
  lr: 0.02
  encoder_lr: 0.02
  weight_decay: 0.1
  schedule: constant
  warmup: 0.0
  clip: 0.0
  averaging: 0.7
  resample: 0.0
  patience: 30
  folds: 2
  val_size: 0.2
  precision: fp32
  device: auto
  compile: false
  checkpoint_minutes: 10.0
  eval_batch_size: null
  workers: null
  cache_gb: null
  head_first: 0.0
  layer_decay: 1.0
  optimizer: adamw
  monitor: auto
  minutes: null
  shortlist: null
  input_lrs: {}
seed: 0
init: null
members: neural kernel plain_kernel neighbours trees per_label
overrides:
- data.train='table.csv'
- ++encoder.hidden=6
- ++encoder.linear=2
- trainer.epochs=5
- trainer.folds=2
- trainer.lr=0.02
- trainer.batch_size=16
- preset=best
- out='stopped_preset'
