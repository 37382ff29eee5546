defaults:
  - shared
  - _self_

file: null  # a pickle of an estimator or a model from release 0.1 or 0.2; reading it runs any code that it names
out: null  # the new file, which every later release opens
overwrite: false  # replace `out`, even if mlx did not write it or someone has changed it
