trainer:  # null: what suits the encoder and the size of the data
  epochs: null  # at most
  batch_size: null  # over all devices together
  accumulate: 1  # batches for each optimiser step
  lr: null  # of the head
  encoder_lr: null  # null: lr, or a fraction of it for pretrained weights
  weight_decay: null
  schedule: null  # constant, linear or cosine
  warmup: null  # as a share of all steps
  clip: null  # the largest gradient norm; 0: no clipping
  averaging: null  # the decay, for each epoch, of a moving average of the weights; 0: none
  resample: 0.0  # draw rows by their rarest label's frequency to the power of minus this; 1 evens the labels out
  patience: null  # stop after this many epochs without a better held-out score
  folds: null  # models to cross-fit and average; 1: one model with a hold-out
  val_size: 0.2  # the share held out when folds is 1 and there is no data.val
  precision: auto  # fp32, bf16 or fp16
  device: auto  # cpu, cuda, cuda:N or mps
  compile: false  # torch.compile the encoder
  checkpoint_minutes: 10.0  # the longest time between checkpoints
