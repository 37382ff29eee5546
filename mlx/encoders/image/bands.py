"""Images with more than 8 bits or other bands than red, green and blue, such as X-rays and satellite scenes."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import nn

from mlx.base.errors import MlxError, UnreadableInput, require
from mlx.datasets import Images
from mlx.datasets.modalities.image_decoding import ImageItem, described, is_deep, raw_bands

log = logging.getLogger(__name__)

_HEADERS_READ, _IMAGES_READ, _PIXELS_READ = 2_000, 100, 10_000
_RANGE_PERCENTILES = (0.1, 99.9)  # A few dead or glinting pixels must not squeeze all the others together.


@dataclass(frozen=True)
class Bands:
    """The bands that a model takes, and the values that stand for black and white in each. Nothing is clipped.

    Attributes:
        count: How many bands a file has.
        used: The places of the model's bands among them, from 0.
        stretches_8_bits: The ranges are of deeper images, so an 8-bit one is stretched over them.
    """

    count: int
    used: Sequence[int]
    low: Sequence[float]
    high: Sequence[float]
    stretches_8_bits: bool

    @classmethod
    def fit(cls, images: Images, numbers: Sequence[int] | None) -> Self | None:
        """Measure a sample of the images. Return None if they are all 8-bit colour, and no bands are named.

        Args:
            numbers: The bands to use, counted from 1; by default all.
        """
        items = [item for item in _evenly_spaced(images.items, _HEADERS_READ) if item is not None]
        samples = _sampled_pixels(
            _evenly_spaced(items if numbers else list(filter(_is_readably_deep, items)), _IMAGES_READ)
        )
        if not samples:
            return None
        count = Counter(sample.shape[1] for sample in samples).most_common(1)[0][0]
        count = 3 if count == 1 and any(sample.shape[1] == 3 for sample in samples) else count
        used = [number - 1 for number in numbers] if numbers else list(range(count))
        require(max(used) < count, f"encoder.bands names band {max(used) + 1}, but the images have {count}")
        fitting = [sample for sample in samples if sample.shape[1] in (1, count)]
        deep = [sample for sample in fitting if sample.dtype != np.uint8]
        low, high = np.zeros(len(used)), np.full(len(used), 255.0)
        if deep:
            values = np.concatenate(
                [np.broadcast_to(sample, (len(sample), count))[:, used] for sample in deep], dtype=float
            )
            values[~np.isfinite(values)] = np.nan
            # One range for three bands keeps their colours. Further bands measure unlike things, so each gets its own.
            ends = np.nanpercentile(values, _RANGE_PERCENTILES, axis=0 if len(used) > 3 else None)
            low[:], high[:] = np.nan_to_num(ends)
            high = np.where(high > low, high, low + 1)
        log.info(
            f"the images have {_band_count(count)}, of which the model takes {len(used)}, "
            f"with {low.min():.5g} as black and {high.max():.5g} as white"
        )
        return cls(count, used, low.tolist(), high.tolist(), bool(deep))

    def planes(self, values: np.ndarray, name: str) -> list[np.ndarray]:
        """[height, width, bands] -> a float32 [height, width] for each used band, black where it has no value."""
        count = values.shape[2]
        if count != self.count and not (count == 1 and self.count == 3):
            raise UnreadableInput(f"{name}: has {_band_count(count)}, but the model takes {self.count}")
        planes = []
        for band, low, high in zip(self.used, self.low, self.high, strict=True):
            plane = values[..., min(band, count - 1)].astype(np.float32)
            if values.dtype == np.uint8 and self.stretches_8_bits:
                plane = low + plane * ((high - low) / 255)
            planes.append(np.nan_to_num(plane, nan=low, posinf=high, neginf=low))
        return planes


def _band_count(count: int) -> str:
    return f"{count} bands" if count > 1 else f"{count} band"


def _evenly_spaced(items: Sequence[ImageItem] | np.ndarray, most: int) -> list[ImageItem]:
    return [items[place] for place in np.linspace(0, len(items) - 1, min(len(items), most)).astype(int)]


def _is_readably_deep(item: ImageItem) -> bool:
    with suppress(UnreadableInput):  # It is reported when it is decoded for training.
        return is_deep(item)
    return False


def _sampled_pixels(items: list[ImageItem]) -> list[np.ndarray]:
    """Return some pixels of each readable image, [pixels, bands]."""
    samples, random = [], np.random.default_rng(0)
    for item in items:
        with suppress(UnreadableInput):
            values = raw_bands(item)
            require(values.dtype.kind in "buif", f"{described(item)}: holds {values.dtype} values, not real numbers")
            rows, columns = (random.integers(side, size=_PIXELS_READ) for side in values.shape[:2])
            samples.append(values[rows, columns])
    return samples


@torch.no_grad()
def widen_first_convolution(backbone: nn.Module, bands: int) -> None:
    """Make a backbone for RGB take `bands` bands. Its filters repeat over them, scaled to respond as strongly."""
    first = next((conv for conv in backbone.modules() if isinstance(conv, nn.Conv2d) and conv.in_channels == 3), None)
    if first is None or first.groups != 1:
        raise MlxError("this backbone takes only three bands; name them, as in encoder.bands=[4,3,2]")
    first.weight = nn.Parameter(first.weight[:, torch.arange(bands) % 3] * 3 / bands)
    first.in_channels = bands
    for module in backbone.modules():  # Some check their input against a number of their own.
        if getattr(module, "num_channels", None) == 3 and not isinstance(module, nn.GroupNorm):
            vars(module)["num_channels"] = bands
