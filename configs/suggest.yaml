defaults:
  - shared
  - data: files
  - _self_

model: null  # a saved model, to pick from data.input; what data.answers has answered is passed over
out: null  # FILE.csv
count: 100
unit: rows  # rows, all of which count as unlabelled; or cells, of those that data.input leaves unknown
trust: []  # classes of your own that the model may import
trainer:
  device: auto
  precision: fp32  # of the encoder: bf16 or fp16, or auto for the fastest that the device has
  eval_batch_size: null  # the most rows to score at once
