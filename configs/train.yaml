defaults:
  - shared
  - trainer
  - data: files
  - encoder: auto
  - head: linear
  - loss: auto
  - decision: balanced_f1
  - _self_
  - experiment: null

out: null  # the run's folder; null: runs/<date and time>
seed: 0
init: null  # a saved model to fine-tune on this data, whose labels may differ
trust: []  # classes of your own that `init` may import
resume: false  # go on with the run in `out`
overwrite: false  # replace the run in `out`
