defaults:
  - shared
  - data: files
  - decision: null
  - _self_

model: null  # a saved model; its rule, or the one of decision=, is fitted on data.val, or else on its run's held-out scores
out: null  # the folder for the new model and its metrics; null: runs/<date and time>
members: null  # [NAME,...], the members of a blend to keep, for a faster model; null: all
probabilities: false  # refit the probabilities too, as for data that has drifted
overwrite: false  # replace the results in `out`
trust: []  # [PATH,...], the classes of your own that the model may import
trainer:
  device: auto  # cpu, cuda, cuda:N or mps; auto: a GPU if there is one
  precision: fp32  # of the encoder: fp32, bf16 or fp16; auto: the fastest that the device has
  eval_batch_size: null  # the most rows to score at once
