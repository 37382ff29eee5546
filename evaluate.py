"""The same as `mlx evaluate`; see `python evaluate.py --help`."""

from mlx.cli import main

if __name__ == "__main__":
    main("evaluate")
