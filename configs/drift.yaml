defaults:
  - shared
  - data: files
  - _self_

model: null  # a saved model; data.input is compared with its profile, or with the labelled rows of data.val
by: null  # a column, for the findings of each of its values, or of each period if it holds dates
count: 100  # the rows of sample.csv; once it is answered, the same command measures the model on them
out: null  # the folder for drift.json, drift.html and sample.csv; null: runs/<date and time>
overwrite: false  # replace the findings in `out`, even if someone has changed them; answers are never replaced
trust: []  # [PATH,...], the classes of your own that the model may import
trainer:
  device: auto  # cpu, cuda, cuda:N or mps; auto: a GPU if there is one
  precision: fp32  # of the encoder: fp32, bf16 or fp16; auto: the fastest that the device has
  eval_batch_size: null  # the most rows to score at once
