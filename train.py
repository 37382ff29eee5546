"""The same as `mlx train`; see `python train.py --help`."""

from mlx.cli import main

if __name__ == "__main__":
    main("train")
