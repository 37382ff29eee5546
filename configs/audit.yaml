defaults:
  - shared
  - data: files
  - _self_

model: null  # a run, whose held-out rows are audited, or with data.input rows that it never saw; null: train one
out: null  # FILE.csv, for a person to fill in
overwrite: false  # replace `out`, even if mlx did not write it or someone has changed it
top: 1000  # the most cells to list
seed: 0  # of the fold models that are trained where no model is given
trust: []  # [PATH,...], the classes of your own that the model may import
trainer:
  device: auto  # cpu, cuda, cuda:N or mps; auto: a GPU if there is one
  precision: fp32  # of the encoder: fp32, bf16 or fp16; auto: the fastest that the device has
  eval_batch_size: null  # the most rows to score at once
