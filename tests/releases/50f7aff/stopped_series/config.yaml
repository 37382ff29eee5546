data:
  train: series.csv
  series: series
  hide_labels: 0.0
loss:
  _target_: bce
  pos_weight: null
encoder:
  _target_: resnet1d
  channels: 2
  crop: 0.2
  dropout: 0.1
  input_dropout: 0.15
  mel_bands: null
head:
  _target_: instance
  sharpness: 1.0
decision:
  _target_: balanced_f1
  smoothing: 0.9
  macro_weight: 4.0
  at_least_one: false
trainer:
  epochs: 5
  batch_size: 32
  accumulate: 1
  lr: 0.008
  encoder_lr: 0.008
  weight_decay: 0.1
  schedule: cosine
  warmup: 0.1
  clip: 1.0
  averaging: 0.8
  resample: 0.0
  patience: 80
  folds: 1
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
overrides:
- data.train='series.csv'
- data.series='series'
- ++encoder.channels=2
- trainer.epochs=5
- out='stopped_series'
