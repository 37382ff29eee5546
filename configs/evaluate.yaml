defaults:
  - shared
  - data: files
  - _self_

model: null  # a saved model, to be judged on data.test
out: null  # the folder for the results; null: runs/<date and time>
overwrite: false
trust: []  # classes of your own that the model may import
trainer:
  device: auto
  precision: fp32  # of the encoder: bf16 or fp16, or auto for the fastest that the device has
  eval_batch_size: null  # the most rows to score at once
