"""From images to batches of pixels. An image is decoded when a batch needs it, and may then be kept in a cache."""

import logging
import random as python_random
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

from mlx.base.distributed import usable_cores
from mlx.base.errors import MlxError, UnreadableInput, first_line, require
from mlx.datasets import Images
from mlx.datasets.modalities.image_decoding import ImageItem, described, is_deep, raw_bands, shrunk
from mlx.encoders.base import Batch, Prepared
from mlx.encoders.image.augmentation import Augmentations, drawn
from mlx.encoders.image.bands import Bands
from mlx.encoders.scratch import RowCache, shared_flags

log = logging.getLogger(__name__)

Transform = Callable[[Any], Any]
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class ImageSettings:
    """Resize and normalisation settings of a backbone. An image is resized whole, as a crop could lose a label.

    Attributes:
        reducing_gap: Pillow first shrinks by whole factors, down to this multiple of the size.
        decodes_quickly: A JPEG is decoded at a half, a quarter or an eighth of its size, if that is still `size`;
            and torch resizes, which gives Pillow's result but for rounding in a third of the time.
        bands: For images that are not 8-bit RGB, which of their bands are used, and the range of each.
    """

    size: int
    mean: Sequence[float]
    std: Sequence[float]
    interpolation: str
    reducing_gap: float = 3.0
    decodes_quickly: bool = False
    bands: Bands | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, len(self.bands.used) if self.bands else 3

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.bands else np.uint8)

    def pixels(self, item: ImageItem) -> np.ndarray:
        """Return the image decoded and resized, as an array of `shape` and `dtype`."""
        resampling = Image.Resampling.__members__.get(self.interpolation.upper(), Image.Resampling.BICUBIC)
        if self.bands:
            planes = map(Image.fromarray, self.bands.planes(raw_bands(item), described(item)))
            small = (plane.resize(self.shape[:2], resampling, reducing_gap=self.reducing_gap) for plane in planes)
            return np.dstack(list(map(np.asarray, small)))
        image, box = shrunk(item, self.size, self.reducing_gap, self.decodes_quickly)
        if not self.decodes_quickly or self.interpolation not in ("bilinear", "bicubic"):
            return np.asarray(image.resize(self.shape[:2], resampling, box))
        whole = torch.from_numpy(np.array(image)).permute(2, 0, 1)[None]
        return F.interpolate(whole, self.size, mode=self.interpolation, antialias=True)[0].permute(1, 2, 0).numpy()


class Pixels(Prepared):
    """A batch is `{"pixels"}`, [batch, size, size, bands], and in training also what `augmentation.drawn` gives.

    Attributes:
        transform: In training, the user's own augmentation, from one resized image to another.
        cache: In training, keeps the decoded images for later epochs.
    """

    reads_files = True
    transform: Transform | None = None
    cache: RowCache | None = None

    def __init__(self, images: Images, settings: ImageSettings, augment: Augmentations) -> None:
        self.images, self.settings, self.augment = images, settings, augment
        self.skipped = shared_flags(len(images)) if images.skips_unreadable else None

    def __len__(self) -> int:
        return len(self.images)

    def batch(self, rows: np.ndarray, augmentation_seed: tuple[int, ...] | None = None) -> Batch:
        pixels = np.empty((len(rows), *self.settings.shape), self.settings.dtype)
        pairs = zip(rows.tolist(), pixels, strict=True)
        missing = [(row, into) for row, into in pairs if not (self.cache and self.cache.read(row, into))]
        threads = 1 if torch.utils.data.get_worker_info() else min(usable_cores(), len(missing))
        if threads > 1:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(self._decode, missing))
        else:
            list(map(self._decode, missing))
        batch = {"pixels": torch.from_numpy(pixels)}
        if augmentation_seed is None or not (self.augment or self.transform):
            return batch
        randoms = [np.random.default_rng([*augmentation_seed, row]) for row in rows]
        batch |= drawn(self.augment, randoms) if self.augment else {}
        if self.transform:
            with _global_random_state_kept():
                for row, image, random in zip(rows, pixels, randoms, strict=True):
                    image[:] = self._transformed(image, int(random.integers(2**32)), self.images.excerpt(row))
        return batch

    def _decode(self, wanted: tuple[int, np.ndarray]) -> None:
        row, into = wanted
        if (item := self.images.items[row]) is None:
            into[:] = 0
            return
        try:
            self._check_depth(item)
            into[:] = self.settings.pixels(item)
        except UnreadableInput as error:
            if self.skipped is None:
                raise
            into[:], self.skipped[row] = 0, True
            log.warning(f"skipped {error}")
            return
        if self.cache:
            self.cache.write(row, into)

    def _check_depth(self, item: ImageItem) -> None:
        """Refuse an image with more bands or bits than an RGB model takes."""
        is_jpeg = getattr(item, "suffix", "").lower() in (".jpg", ".jpeg")
        if self.settings.bands or is_jpeg or not is_deep(item):
            return
        bands = raw_bands(item)
        if bands.shape[2] > 4:
            raise UnreadableInput(f"{described(item)}: has {bands.shape[2]} bands, but the model takes RGB images")
        is_unit = isinstance(item, np.ndarray) and item.dtype.kind == "f" and item.min() >= 0 and item.max() <= 1
        # A model of format 1, which does not decode quickly, was itself trained on deeper images in 8 bits.
        if bands.dtype != np.uint8 and not is_unit and self.settings.decodes_quickly:
            problem = f"has {bands.dtype} pixels, but the model takes 8-bit images"
            raise UnreadableInput(f"{described(item)}: {problem}; convert it as those were, or train on images like it")

    def _transformed(self, pixels: np.ndarray, seed: int, name: str) -> np.ndarray:
        """Apply the user's transform. It draws from the global generators, so those are seeded for each row."""
        assert self.transform
        python_random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        torch.default_generator.manual_seed(seed)
        bands = self.settings.bands
        try:
            changed = self.transform(torch.tensor(pixels).permute(2, 0, 1) if bands else Image.fromarray(pixels))
        except Exception as error:
            raise MlxError(f"encoder.transform fails on {name}: {type(error).__name__}: {first_line(error)}") from error
        if not bands:
            advice = "leave out ToTensor and Normalize, since the encoder does both"
            require(isinstance(changed, Image.Image), f"encoder.transform must return a PIL image; {advice}")
            return self.settings.pixels(changed)
        shape = (pixels.shape[2], *pixels.shape[:2])
        require(getattr(changed, "shape", None) == shape, f"encoder.transform must return a tensor of shape {shape}")
        return np.moveaxis(np.asarray(changed), 0, 2)


@contextmanager
def _global_random_state_kept() -> Iterator[None]:
    before = python_random.getstate(), np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng(devices=[]):
        try:
            yield
        finally:
            python_random.setstate(before[0])
            np.random.set_state(before[1])  # noqa: NPY002
