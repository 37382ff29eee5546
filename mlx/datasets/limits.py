"""Sizes past which a file is refused at once. Each is far above what real data sets need."""

from mlx.errors import require

IMAGE_PIXELS = 500_000_000
LINE_CHARACTERS = 64_000_000
JSON_DEPTH = 500  # Python's parser follows at least this many levels, and raises RecursionError where it gives up.
DIMENSIONS = {"rows": 2_000_000_000, "features": 20_000_000, "labels": 10_000_000}


def check_dimension(place: str, what: str, size: int) -> None:
    require(size <= DIMENSIONS[what], f"{place}: {size:,} {what} is past the limit of {DIMENSIONS[what]:,}")
