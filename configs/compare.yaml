defaults:
  - shared
  - trainer
  - data: files
  - encoder: auto
  - decision: balanced_f1
  - _self_

encoders: []  # names or pretrained models; with these or presets, the other lists count only where you give them
presets: []  # whole runs to rank as well: best, or default for a run without a preset
heads: [linear, per_label, cocoa, glocal, seq2seq, chain, powerset, crf, query, compressed]  # the heads to try
losses: [asl, focal, zlpr, two_way]  # each is tried with the first head that takes a loss
baselines: [logistic, chains, tree, extra_trees]  # scikit-learn's models to try
seeds: 3  # how many times each entry is trained
metric: macro_f1  # what ranks the leaderboard, on validation rows
out: null  # the folder for the runs, where finished ones are kept; null: runs/<date and time>
overwrite: false  # train every entry anew, in place of the results in `out`
