"""Sizes past which a file or a request is refused at once. Those for files are far above what real data sets need."""

from dataclasses import dataclass

from mlx.base.errors import MlxError, require

IMAGE_PIXELS = 500_000_000
SERIES_VALUES = 1_000_000_000
LINE_CHARACTERS = 64_000_000
JSON_DEPTH = 500  # Python's parser follows at least this many levels, and raises RecursionError where it gives up.
NESTING = 400  # Of a setting's own dicts and lists, which are copied by recursion.
_SAMPLES_OF_A_STEP = 64
DIMENSIONS = {"rows": 2_000_000_000, "features": 20_000_000, "labels": 10_000_000}


def check_dimension(place: str, what: str, size: int) -> None:
    require(size <= DIMENSIONS[what], f"{place}: {size:,} {what} is past the limit of {DIMENSIONS[what]:,}")


class TooLarge(MlxError):
    """A request to the server is past one of its `Limits`."""


@dataclass(frozen=True)
class Limits:
    """The most that one request to the server may hold, and the most rows that may wait for the model."""

    rows: int = 256
    megabytes: float = 32.0
    megapixels: float = 250.0
    megasamples: float = 16.0
    characters: int = 8_000_000
    waiting_rows: int = 2048

    def check_series(self, place: str, steps: float, values_so_far: float, is_audio: bool) -> None:
        """Audio goes through a spectrogram. Any other series takes far more memory for each step."""
        if values_so_far > self.megasamples * 1e6:
            raise TooLarge(f"{place}: takes the request past the limit of {self.megasamples:g} million samples")
        if not is_audio and steps > (most := self.megasamples * 1e6 / _SAMPLES_OF_A_STEP):
            raise TooLarge(f"{place}: has {steps:,.0f} steps at the model's rate, past the limit of {most:,.0f}")
