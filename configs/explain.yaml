defaults:
  - shared
  - data: files
  - _self_

model: null  # a saved model, to explain the rows of data.input
out: null  # FILE.html or FILE.jsonl
overwrite: false  # replace `out`, even if mlx did not write it or someone has changed it
labels: null  # [NAME,...], the labels to explain; null: those that each row gets
top: 5  # the most words, instances, stretches or columns to give for a label
rows: null  # explain only this many rows; null: all, or 200 on a page
trust: []  # [PATH,...], the classes of your own that the model may import
trainer:
  device: auto  # cpu, cuda, cuda:N or mps; auto: a GPU if there is one
  precision: fp32  # of the encoder: fp32, bf16 or fp16; auto: the fastest that the device has
  eval_batch_size: null  # the most rows to score at once
