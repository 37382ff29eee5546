"""The same as `mlx predict`; see `python predict.py --help`."""

from mlx.cli import main

if __name__ == "__main__":
    main("predict")
