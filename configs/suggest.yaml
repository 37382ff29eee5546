defaults:
  - shared
  - data: files
  - _self_

model: null  # a saved model, to pick from data.input
out: null  # FILE.csv, for a person to fill in
overwrite: false  # replace `out`, even if mlx did not write it or someone has changed it
count: 100  # how many to pick
unit: rows  # rows to label whole, or cells among those that data.input leaves unknown
trust: []  # [PATH,...], the classes of your own that the model may import
trainer:
  device: auto  # cpu, cuda, cuda:N or mps; auto: a GPU if there is one
  precision: fp32  # of the encoder: fp32, bf16 or fp16; auto: the fastest that the device has
  eval_batch_size: null  # the most rows to score at once
