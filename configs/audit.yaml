defaults:
  - shared
  - data: files
  - _self_

# With a run's model, its held-out scores are audited; add its data.train (and data.val) to see each row's input.
# With data.input, labelled rows that the model has never seen. With data.train alone, five fold models are trained.
model: null
out: null  # FILE.csv
top: 1000  # the most cells to list
seed: 0
trust: []  # classes of your own that the model may import
trainer:
  device: auto
  precision: fp32  # of the encoder: bf16 or fp16, or auto for the fastest that the device has
  eval_batch_size: null  # the most rows to score at once
