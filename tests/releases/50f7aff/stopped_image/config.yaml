data:
  train: images/image.csv
  image: image
  hide_labels: 0.0
loss:
  _target_: bce
  pos_weight: null
encoder:
  _target_: cnn
  channels: 2
  image_size: 8
  augment:
  - crop
  bands: null
  transform: null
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
  batch_size: 32
  accumulate: 1
  lr: 0.002
  encoder_lr: 0.002
  weight_decay: 0.05
  schedule: cosine
  warmup: 0.1
  clip: 1.0
  averaging: 0.0
  resample: 0.0
  patience: 8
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
- data.train='images/image.csv'
- data.image='image'
- encoder=cnn
- ++encoder.channels=2
- ++encoder.image_size=8
- trainer.epochs=5
- out='stopped_image'
