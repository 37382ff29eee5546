trainer:  # null: what suits the encoder and the size of the data
  epochs: null  # at most
  batch_size: null  # over all devices together; null: for fine-tuning, 32 to 128 a device, by its memory
  eval_batch_size: null  # the most rows that one device scores at once
  accumulate: 1  # batches for each optimiser step
  lr: null  # of the head
  encoder_lr: null  # null: lr, or a fraction of it for pretrained weights
  weight_decay: null
  schedule: null  # constant, linear or cosine
  warmup: null  # as a share of all steps
  clip: null  # the largest gradient norm; 0: no clipping
  averaging: null  # the decay, for each epoch, of a moving average (EMA) of the weights; 0: none
  head_first: null  # the share of the steps in which only the head trains
  layer_decay: null  # each block of the encoder gets this share of the next one's learning rate
  resample: 0.0  # draw rows by their rarest label's frequency to the power of minus this; 1 evens the labels out
  patience: null  # stop after this many epochs without a better held-out score
  folds: null  # models to cross-fit and average; 1: one model with a hold-out
  val_size: 0.2  # the share held out when folds is 1 and there is no data.val
  precision: auto  # fp32, bf16 or fp16
  device: auto  # cpu, cuda, cuda:N or mps
  workers: null  # processes that load batches for each device; null: up to 8 for images on a GPU, else 0
  cache_gb: null  # disk space for decoded images; null: 32, or half of what is free
  compile: false  # torch.compile the encoder
  checkpoint_minutes: 10.0  # the longest time between checkpoints
