trainer:  # null: what suits the encoder and the size of the data
  epochs: null  # the most passes over the training rows
  minutes: null  # the time that the run may take; training is shortened and members are left out to keep it
  patience: null  # stop early after this many epochs without a better held-out score
  monitor: auto  # the metric that picks the best epoch, or a function's dotted path; auto: the mean of map and lrap
  batch_size: null  # the rows of a batch, over all devices together; null: for fine-tuning, 32 to 128 a device
  eval_batch_size: null  # the most rows that one device scores at once
  accumulate: 1  # gradient accumulation: the number of batches for each optimiser step
  optimizer: adamw  # adamw, adam, sgd, or the dotted path of a torch optimiser
  lr: null  # the learning rate of the head
  encoder_lr: null  # the learning rate of the encoder; null: lr, or a fraction of it for pretrained weights
  weight_decay: null  # of all weights but biases and norms
  schedule: null  # constant, linear, cosine, or the dotted path of a function that makes a torch scheduler
  warmup: null  # the share of the steps over which the learning rate rises
  clip: null  # gradient clipping: the largest norm; 0: none
  averaging: null  # the decay, for each epoch, of a moving average (EMA) of the weights; 0: none
  head_first: null  # the share of the steps in which only the head trains
  layer_decay: null  # each block of the encoder gets this share of the next one's learning rate
  resample: 0.0  # oversampling of rows with rare labels, from 0 for none to 1, which evens the labels out
  folds: null  # cross-validation: the number of models to train and average; 1: one model with a hold-out
  val_size: 0.2  # the share of the rows to hold out, if folds is 1 and there is no data.val
  shortlist: null  # keep only this many of each row's highest scores; 0: all; null: 100 past 10,000 labels, else all
  precision: auto  # mixed precision of the encoder: fp32, bf16 or fp16; auto: the fastest, for a pretrained one
  device: auto  # cpu, cuda, cuda:N or mps; auto: a GPU if there is one
  workers: null  # the processes that load batches for each device; null: up to 8 for images on a GPU, else 0
  cache_gb: null  # the space for decoded images and for the output of frozen blocks; null: 32, or half of what is free
  compile: false  # run the encoder through torch.compile
  checkpoint_minutes: 10.0  # the longest time between checkpoints
