# Hydra writes nothing of its own, except a sweep's folder.
defaults:
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S}
