"""Sizes past which a file or a request is refused at once. Those for files are far above what real data sets need."""

from dataclasses import dataclass

from mlx.base.errors import MlxError, require

IMAGE_PIXELS = 500_000_000
LINE_CHARACTERS = 64_000_000
JSON_DEPTH = 500  # Python's parser follows at least this many levels, and raises RecursionError where it gives up.
DIMENSIONS = {"rows": 2_000_000_000, "features": 20_000_000, "labels": 10_000_000}


def check_dimension(place: str, what: str, size: int) -> None:
    require(size <= DIMENSIONS[what], f"{place}: {size:,} {what} is past the limit of {DIMENSIONS[what]:,}")


class TooLarge(MlxError):
    """A request to the server is past one of its `Limits`."""


@dataclass(frozen=True)
class Limits:
    """The most that one request to the server may hold."""

    rows: int = 256
    megabytes: float = 32.0
    megapixels: float = 250.0
