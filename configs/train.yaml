defaults:
  - shared
  - trainer
  - data: files
  - encoder: auto
  - head: linear
  - loss: auto
  - decision: balanced_f1
  - preset: null
  - _self_
  - experiment: null

out: null  # the run's folder; null: runs/<date and time>
seed: 0  # fixes the folds, the first weights and the order of the rows
members: null  # [NAME,...], the members to train and blend; null: those of the preset, or neural and linear
init: null  # a saved model to go on from, with all its members; the data's labels may differ
keep_labels: null  # true: all of init's labels stay as good as they were; false: only the data's labels stay; null: those that it lacks stay
trust: []  # [PATH,...], the classes of your own that `init` may import
resume: false  # go on with the stopped run in `out`
overwrite: false  # replace the run in `out`
callbacks: []  # [PATH,...], the dotted paths of your own callbacks
trackers: []  # any of mlflow and wandb; TensorBoard is always written
