defaults:
  - shared
  - data: files
  - _self_

top: 20  # how many labels and pairs to list
