defaults:
  - shared
  - data: files
  - _self_

top: 20  # how many labels, pairs and rules to list
out: null  # FILE.json, to write the implications without an exception as a hierarchy
overwrite: false  # replace `out`, even if mlx did not write it or someone has changed it
