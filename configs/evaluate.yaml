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
