"""What the image encoders share: decoding once, augmentation and normalisation."""

import os
from abc import abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from mlx.compat import renamed_arguments, renamed_attribute
from mlx.datasets import Images, Schema
from mlx.datasets.modalities.image_files import resized
from mlx.encoders.base import Batch, Encoder, Encoding, Prepared, Recipe, light_recipe
from mlx.encoders.onnx_adapters import PixelAdapter
from mlx.encoders.scratch import scratch_array
from mlx.errors import MlxError, first_line, require

Augmentations = Sequence[Literal["flip", "crop", "rotate"]]

_SMALLEST_CROP = 0.85  # Of each side. A deeper crop would cut off the things that labels name.


@dataclass(frozen=True)
class ImageSettings:
    """Resize and normalisation settings of a backbone. An image is resized whole, as a crop could lose a label."""

    size: int
    mean: Sequence[float]
    std: Sequence[float]
    interpolation: str
    reducing_gap: float = 3.0  # Pillow first shrinks by whole factors, down to this multiple of the size.


Look = ImageSettings  # Its name in release 0.1.


@renamed_arguments(look="settings")
class Pixels(Prepared):
    """A batch is `{"pixels"}`, uint8 [batch, size, size, 3], and in training `{"warp"}`, [batch, 2, 3]."""

    def __init__(self, images: Images, settings: ImageSettings, augment: Augmentations) -> None:
        self.augment, size = augment, (settings.size, settings.size)
        self.pixels = scratch_array((len(images), *size, 3), np.uint8)
        resampling = Image.Resampling.__members__.get(settings.interpolation.upper(), Image.Resampling.BICUBIC)

        def store(row: int) -> None:
            item = images.items[row]
            self.pixels[row] = 0 if item is None else np.asarray(resized(item, size, resampling, settings.reducing_gap))

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(store, range(len(images))))

    def __len__(self) -> int:
        return len(self.pixels)

    @renamed_arguments(noise="augmentation_seed")
    def batch(self, rows: np.ndarray, augmentation_seed: tuple[int, ...] | None = None) -> Batch:
        batch = {"pixels": torch.from_numpy(np.asarray(self.pixels[rows]))}
        if augmentation_seed is not None and self.augment:
            batch["warp"] = torch.from_numpy(
                np.stack([self._warp(np.random.default_rng([*augmentation_seed, row])) for row in rows])
            )
        return batch

    def _warp(self, random: np.random.Generator) -> np.ndarray:
        warp = np.eye(2, 3, dtype=np.float32)
        if "crop" in self.augment:
            sides = random.uniform(_SMALLEST_CROP, 1, 2)
            warp[:, :2], warp[:, 2] = np.diag(sides), random.uniform(sides - 1, 1 - sides)
        if "flip" in self.augment and random.random() < 0.5:
            warp[:, 0] *= -1
        if "rotate" in self.augment:
            warp[:, :2] = warp[:, :2] @ np.linalg.matrix_power([[0, -1], [1, 0]], int(random.integers(4)))
        return warp


class ImageEncoder(Encoder):
    """A backbone over normalised images.

    Args:
        augment: Any of "flip" (left to right), "crop" (a mild random one) and "rotate" (by quarter turns).
    """

    kind = "image"
    image_settings: ImageSettings
    look = renamed_attribute("image_settings")
    blueprint: dict[str, Any]  # JSON data from which `rebuild` makes the backbone.

    def __init__(self, pretrained: bool, frozen: bool, image_size: int | None, augment: Augmentations) -> None:
        super().__init__()
        require(image_size is None or 8 <= image_size <= 4096, "encoder.image_size must lie between 8 and 4096")
        self.pretrained, self.frozen, self.image_size, self.augment = pretrained, frozen, image_size, augment

    @abstractmethod
    def rebuild(self) -> None:
        """Make the backbone from `blueprint`, without pretrained weights."""

    @abstractmethod
    def features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, 3, size, size] -> pooled [batch, width] and tokens [batch, length, any width]."""

    def finish_building(self) -> Self:
        """Measure the width, which also shows whether the backbone takes images of this size."""
        self.to(memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        try:
            with torch.no_grad():
                self.width = max(
                    part.shape[-1] for part in self.features(torch.zeros(1, 3, *[self.image_settings.size] * 2))
                )
        except (RuntimeError, AssertionError) as error:
            raise MlxError(
                f"encoder.image_size={self.image_settings.size} does not suit this model: {first_line(error)}"
            ) from error
        self.register_buffer("mean", 255 * torch.tensor(self.image_settings.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(self.image_settings.std).view(-1, 1, 1), persistent=False)
        return self.train()

    finish = finish_building  # Its name in release 0.1.

    def idle_options(self) -> dict[str, str]:
        return {"augment": "a frozen encoder sees each image only once"} if self.frozen else {}

    def onnx_adapter(self, schema: Schema) -> PixelAdapter:
        return PixelAdapter(self, schema)

    def prepare(self, inputs: Images) -> Pixels:
        return Pixels(inputs, self.image_settings, self.augment)

    def forward(self, batch: Batch) -> Encoding:
        images = batch["pixels"].permute(0, 3, 1, 2).float()
        if "warp" in batch:
            with torch.autocast(images.device.type, enabled=False):
                grid = F.affine_grid(batch["warp"], list(images.shape), align_corners=False)
                images = F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
        images = ((images - self.get_buffer("mean")) / self.get_buffer("std")).contiguous(
            memory_format=torch.channels_last
        )
        # Some backbones widen the vector after pooling; zeros bring both outputs to the one declared width.
        pooled, tokens = (F.pad(part, (0, self.width - part.shape[-1])) for part in self.features(images))
        return Encoding(pooled, tokens, torch.ones_like(tokens[..., 0], dtype=torch.bool))

    @property
    def trains_quickly(self) -> bool:
        return self.frozen

    def recipe(self, rows: int) -> Recipe:
        if self.frozen:
            return light_recipe(rows)
        # Pretrained networks without batch normalisation, such as ViTs, are wrecked by a convolutional net's rate.
        sturdy = any(isinstance(module, nn.BatchNorm2d) for module in self.modules())
        ratio = 1.0 if not self.pretrained else 0.5 if sturdy else 0.025
        epochs = int(np.clip(20_000 / rows, 5, 20)) * (1 if self.pretrained else 2)
        return Recipe(epochs, 32, lr=2e-3, weight_decay=0.05, patience=8, schedule="cosine", pretrained_lr_ratio=ratio)

    def save(self, folder: Path) -> dict[str, Any]:
        return {"look": asdict(self.image_settings), "blueprint": self.blueprint}

    def restore(self, state: dict[str, Any], folder: Path) -> Self:
        self.image_settings, self.blueprint = ImageSettings(**state["look"]), state["blueprint"]
        self.rebuild()
        return self.finish_building()


def as_tokens(features: Tensor, channels_last: bool = False) -> Tensor:
    """A feature map, or tokens already, as [batch, length, width]."""
    if features.ndim == 4:
        return features.flatten(1, 2) if channels_last else features.flatten(2).transpose(1, 2)
    return features if features.ndim == 3 else features[:, None]
