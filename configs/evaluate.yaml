defaults:
  - shared
  - data: files
  - _self_

model: null  # a saved model, to be judged on data.test
baseline: null  # an earlier model, for paired differences on the same rows
by: null  # a column, for the figures of each of its values, or of each period if it holds dates
require: null  # {micro_f1: 0.8, difference.map: 0, ...}: exit with 3 unless each is reached
out: null  # the folder for the results; null: runs/<date and time>
overwrite: false  # replace the results in `out`
trust: []  # [PATH,...], the classes of your own that the model may import
trainer:
  device: auto  # cpu, cuda, cuda:N or mps; auto: a GPU if there is one
  precision: fp32  # of the encoder: fp32, bf16 or fp16; auto: the fastest that the device has
  eval_batch_size: null  # the most rows to score at once
