defaults:
  - shared
  - trainer
  - data: files
  - encoder: auto
  - _self_

model: null  # the teacher, which scores data.pool and data.train; both models are measured on data.val and data.test
out: null  # the student's folder; null: runs/<date and time>
max_mb: null  # the most megabytes that the saved student may take
seed: 0  # fixes the first weights, the order of the rows, and the rows that are made up
overwrite: false  # replace the results in `out`
trust: []  # [PATH,...], the classes of your own that the teacher may import
