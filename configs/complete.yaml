defaults:
  - shared
  - data: files
  - _self_

model: null  # a saved model, to fill in the unknown labels of data.input
out: null  # FILE.jsonl, or FILE.csv with a 0/1 column a label
overwrite: false  # replace `out`, even if mlx did not write it or someone has changed it
trust: []  # [PATH,...], the classes of your own that the model may import
trainer:
  device: auto  # cpu, cuda, cuda:N or mps; auto: a GPU if there is one
  precision: fp32  # of the encoder: fp32, bf16 or fp16; auto: the fastest that the device has
  eval_batch_size: null  # the most rows to score at once
