defaults:
  - shared
  - data: files
  - _self_

model: null  # a saved model, to fill in the unknown labels of data.input
out: null  # FILE.jsonl, or FILE.csv with a 0/1 column a label
trust: []  # classes of your own that the model may import
trainer:
  device: auto
