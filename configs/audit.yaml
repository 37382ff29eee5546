defaults:
  - shared
  - data: files
  - _self_

# With a run's model, its held-out scores are audited; add its data.train (and data.val) to see each row's input.
# With data.input, labelled rows that the model has never seen. With data.train alone, five fold models are trained.
model: null
out: null  # FILE.csv
top: 1000  # the most cells to list
seed: 0
trust: []  # classes of your own that the model may import
trainer:
  device: auto
