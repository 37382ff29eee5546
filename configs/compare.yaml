defaults:
  - shared
  - trainer
  - data: files
  - encoder: auto
  - decision: balanced_f1
  - _self_

heads: [linear, per_label, cocoa, glocal, seq2seq, chain, powerset, crf, mlknn, query, compressed]
losses: [asl, focal, zlpr, two_way]  # each is tried with the first head that takes a loss
baselines: [logistic, chains, tree, extra_trees]  # scikit-learn's
seeds: 3
metric: macro_f1  # ranks the leaderboard, on validation rows
out: null  # running again into the same folder goes on where it stopped; null: runs/<date and time>
