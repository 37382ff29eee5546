defaults:
  - shared
  - data: files
  - _self_

model: null  # a saved model, to tag the rows of data.input
out: null  # FILE.jsonl or FILE.csv; null: JSON Lines on standard output
overwrite: false  # replace `out`, even if mlx did not write it or someone has changed it
top: null  # write only this many of a row's highest scores; null: all
trust: []  # [PATH,...], the classes of your own that the model may import
trainer:
  device: auto  # cpu, cuda, cuda:N or mps; auto: a GPU if there is one
  precision: fp32  # of the encoder: fp32, bf16 or fp16; auto: the fastest that the device has
  eval_batch_size: null  # the most rows to score at once
