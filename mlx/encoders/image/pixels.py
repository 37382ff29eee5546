"""What the image encoders share: their options, normalisation and recipe."""

import logging
import math
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from mlx.base.components import import_class
from mlx.base.distributed import from_main
from mlx.base.errors import MlxError, first_line, require
from mlx.base.hardware import Inference, fastest_precision
from mlx.datasets import Images, Labels, Schema
from mlx.datasets.modalities.base import Part
from mlx.datasets.modalities.image import grid_cells
from mlx.datasets.parsing.table import objects
from mlx.encoders.base import Batch, Encoding, Prepared, Recipe, fine_tuning_batch, light_recipe, on_device
from mlx.encoders.fronts import FRONT
from mlx.encoders.frozen import EncodingCache
from mlx.encoders.image.augmentation import Augmentations, augmented, drawn
from mlx.encoders.image.bands import Bands, widen_first_convolution
from mlx.encoders.image.batches import ImageSettings, Pixels, Transform
from mlx.encoders.image.harmless import Probe
from mlx.encoders.onnx_adapters import OnnxAdapter
from mlx.encoders.quick_cpu import QuickAttention
from mlx.encoders.top_blocks import TopBlocksEncoder, TrainBlocks

log = logging.getLogger(__name__)

_SIZE_STEP = 16  # Kernels are tuned for each shape that they meet, so shapes should be few.
_RISING_SHARE = 0.75  # After this share of the steps, images have their full size.
_USUAL_AUGMENTATIONS: Augmentations = ("flip", "crop")
_LEAST_KEPT = 0.85  # The share of each label's AUC above chance that an augmentation must keep.
_LAYOUT_CELLS, _LAYOUT_STRIPS = 6, 24
_VIEWS = 4  # One of them is the plain image.


class ImageEncoder(TopBlocksEncoder):
    """A backbone over normalised images.

    Args:
        image_size: The side that images are resized to; by default the one that the weights were trained at.
        augment: Any of "flip" (left to right), "crop" (a mild random one), "rotate" (by quarter turns), "colour",
            "randaugment", "mixup" and "cutmix". By default "flip" and "crop", each if it is shown to keep the labels.
        bands: The bands of an image to use, counted from 1; by default all.
        transform: Your own augmentation, or its dotted path: a function from a resized PIL image to another. Images
            that are not 8-bit RGB come as float tensors [bands, size, size]. It is not saved with the model.
        start_scale: Training starts on images of this share of `image_size`, and rises to the whole.
        lora, checkpointing: See `BackboneEncoder`.
        train_blocks: See `TopBlocksEncoder`.
    """

    kind = "image"
    constants = {"decodes_quickly": True, "measures_bands": True}
    unsaved_options = ("transform",)
    image_settings: ImageSettings
    blueprint: dict[str, Any]  # JSON data from which `rebuild` makes the backbone.
    bands: Sequence[int] | None = None
    transform: str | Transform | None = None
    is_augment_open = False  # The user gave no `augment`, so `choose_augmentation` may choose.
    start_scale: float = 1.0
    training_side: int | None = None  # While it is still smaller than the whole.

    def __init__(
        self,
        pretrained: bool,
        frozen: bool,
        image_size: int | None,
        augment: Augmentations | None,
        bands: Sequence[int] | None = None,
        transform: str | Transform | None = None,
        start_scale: float = 1.0,
        lora: int = 0,
        checkpointing: bool = False,
        train_blocks: TrainBlocks = None,
    ) -> None:
        super().__init__()
        require(image_size is None or 8 <= image_size <= 4096, "encoder.image_size must lie between 8 and 4096")
        require(bands is None or min(bands, default=0) > 0, "encoder.bands must list bands, counted from 1")
        require(0 < start_scale <= 1, "encoder.start_scale must lie in (0, 1]")
        self.pretrained, self.image_size, self.augment = pretrained, image_size, augment or ()
        self.is_augment_open = augment is None
        self.bands, self.start_scale = bands, start_scale
        vars(self)["transform"] = transform  # Even if it is a module, it is no part of the network.
        self.set_training_options(frozen, lora, checkpointing)
        self.set_train_blocks(train_blocks, start_scale=start_scale < 1)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"transform": None}  # Only preparing needs it, and a lambda cannot be pickled.

    @abstractmethod
    def load_backbone(self, inputs: Images) -> None:
        """Make the backbone with its starting weights, and set `image_settings` and `blueprint`."""

    @abstractmethod
    def rebuild(self) -> None:
        """Make the backbone from `blueprint`, without pretrained weights."""

    @abstractmethod
    def features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, bands, size, size] -> pooled [batch, width] and tokens [batch, length, any width]."""

    def fit(self, inputs: Images) -> Self:
        self.load_backbone(inputs)
        bands = Bands.fit(inputs, self.bands) if self.constants.get("measures_bands") else None
        decodes_quickly = bool(self.constants.get("decodes_quickly"))
        self.image_settings = replace(self.image_settings, decodes_quickly=decodes_quickly, bands=bands)
        self._finish_building()
        # Frozen filters for three bands could not learn to tell more of them apart.
        if self.train_blocks != "auto" or len(self.get_buffer("mean")) <= 3:
            self.split()
        return self

    def _finish_building(self) -> Self:
        """Set up the normalisation and the bands that `image_settings` names, and measure the backbone's width."""
        settings = self.image_settings
        mean, std = (255 * torch.tensor(values).view(-1, 1, 1) for values in (settings.mean, settings.std))
        if settings.bands:
            low, high = (torch.tensor(values).view(-1, 1, 1) for values in (settings.bands.low, settings.bands.high))
            self.register_buffer("low", low, persistent=False)
            self.register_buffer("gain", 255 / (high - low), persistent=False)
            if (count := len(low)) not in (1, 3):  # One band is repeated, as a grey image is.
                self.take_bands(count)
                mean, std = (values[torch.arange(count) % 3] for values in (mean, std))
        self.register_buffer("mean", mean, persistent=False)
        self.register_buffer("std", std, persistent=False)
        self.width = self.width_at(settings.size, f"encoder.image_size={settings.size}")
        return self.train()

    @property
    def augments_by_default(self) -> bool:
        return self.is_augment_open and not self.frozen and not self.cut

    def choose_augmentation(self, inputs: Images, labels: Labels, device: torch.device) -> None:
        def objections() -> list[str | None]:
            plain, *changed = self.to(device).eval()._probe_features(inputs, device)
            self.cpu().train()
            probe = Probe(plain, labels)
            return [probe.objection(features, _LEAST_KEPT) for features in changed]

        found = dict(zip(_USUAL_AUGMENTATIONS, from_main(objections), strict=True))
        self.augment = [name for name, objection in found.items() if not objection]
        for name, objection in found.items():
            if objection:
                log.info(f"training goes without the augmentation {name}, since {objection}; see encoder.augment")

    @torch.no_grad()
    def _probe_features(self, inputs: Images, device: torch.device) -> list[list[np.ndarray]]:
        """Return the backbone's vectors and the layouts of the images: unchanged, then mirrored, and then cropped."""
        prepared, by_batch = self.prepare(inputs), []
        for rows in np.array_split(np.arange(len(inputs)), -(-len(inputs) // 32)):
            plain, crops = prepared.batch(rows), drawn(["crop"], list(map(np.random.default_rng, rows)))
            views = [on_device(view, device) for view in (plain, {"pixels": plain["pixels"].flip(2)}, plain | crops)]
            with Inference(fastest_precision(device)).autocast(device):
                by_batch.append([(self(view).pooled.float(), _layout(view)) for view in views])
        by_view = (zip(*batches, strict=True) for batches in zip(*by_batch, strict=True))
        return [[torch.cat(block).cpu().numpy() for block in blocks] for blocks in by_view]

    def take_bands(self, count: int) -> None:
        """Make the backbone take `count` bands instead of three."""
        widen_first_convolution(self.backbone, count)

    def memory_format(self, device: torch.device) -> torch.memory_format:
        """Return channels last, which is faster, except on MPS, where it gives batch normalisation wrong gradients."""
        return torch.contiguous_format if device.type == "mps" else torch.channels_last

    def width_at(self, side: int, setting: str) -> int:
        """Return the backbone's width for images of this side, or raise an error that blames `setting`."""
        mean = self.eval().get_buffer("mean")
        try:
            with torch.no_grad():
                return max(part.shape[-1] for part in self.features(mean.new_zeros(1, len(mean), side, side)))
        except (RuntimeError, AssertionError, ValueError) as error:
            raise MlxError(f"{setting} does not suit this model: {first_line(error)}") from error

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        """After a move to a device, lay the filters out for it."""
        super()._apply(*arguments, **options)
        for weight in self.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.contiguous(memory_format=self.memory_format(weight.device))
        return self

    def start_training(self) -> None:
        self.start_step(0)
        if self.training_side and not self.frozen:
            self.width_at(self.training_side, f"encoder.start_scale={self.start_scale}")
        super().start_training()

    def start_step(self, done: float) -> None:
        size = self.image_settings.size
        share = self.start_scale + (1 - self.start_scale) * done / _RISING_SHARE
        side = _SIZE_STEP * max(2, int(share * size / _SIZE_STEP))
        self.training_side = side if share < 1 and side < size else None

    def idle_options(self) -> dict[str, str]:
        idle = ["augment", "transform", "start_scale"] if self.frozen else []
        return super().idle_options() | dict.fromkeys(idle, "a frozen encoder sees each image only once")

    def token_parts(self, inputs: Images, count: int) -> list[Part | None] | None:
        """Return a grid cell for each patch, and None for the tokens before the patches, such as a class token."""
        side = math.isqrt(count)
        return [*[None] * (count - side**2), *grid_cells(side)] if side > 2 else None

    def onnx_adapter(self, schema: Schema) -> "PixelAdapter":
        return PixelAdapter(self, schema)

    def prepare(self, inputs: Images) -> Pixels:
        return Pixels(inputs, self.image_settings, self.augment)

    def prepare_for_training(self, inputs: Images, cache: EncodingCache) -> Prepared:
        if self.can_be_shared and inputs.is_read_lazily and not inputs.skips_unreadable:
            inputs = inputs.tried()  # Encoding has no checkpoint, so a bad image must not end it halfway.
        if self.frozen:
            return cache.encodings(self, inputs)
        pixels, settings = self.prepare(inputs), self.image_settings
        pixels.transform = import_class(self.transform) if isinstance(self.transform, str) else self.transform
        require(pixels.transform is None or callable(pixels.transform), "encoder.transform must be a function")
        prepared = self.with_fronts(pixels, inputs, cache, self._views()) if self.cut else pixels
        if prepared.reads_files:
            pixels.cache = cache.row_cache(len(inputs), math.prod(settings.shape) * settings.dtype.itemsize, "images")
        return prepared

    def _views(self) -> int:
        """How many views of an image to cache the front's output for. Blends of two images change with each batch."""
        return 0 if {"mixup", "cutmix"}.intersection(self.augment) else _VIEWS if self.augment or self.transform else 1

    def usual_blocks(self, count: int) -> int:
        return max(1, round(count / 6))

    def probe_batch(self) -> Batch:
        pixels = np.random.default_rng(0).integers(256, size=(2, *self.image_settings.shape))
        return {"pixels": torch.from_numpy(pixels.astype(self.image_settings.dtype))}

    def beside_front(self, batch: Batch) -> Batch:
        return {"pixels": batch[FRONT].new_zeros(1, *self.image_settings.shape)}

    def encode(self, batch: Batch) -> Encoding:
        images = batch["pixels"].permute(0, 3, 1, 2).float()
        with torch.autocast(images.device.type, enabled=False):
            if self.image_settings.bands:
                images = (images - self.get_buffer("low")) * self.get_buffer("gain")
            if self.training and self.training_side:
                images = F.interpolate(images, self.training_side, mode="bilinear", antialias=True)
            if "warp" in batch:
                images = augmented(images, batch)
        images = (images - self.get_buffer("mean")) / self.get_buffer("std")
        # With checkpointing, the layers would run again outside `QuickAttention`.
        with QuickAttention() if self.training and images.is_cpu and not self.checkpointing else nullcontext():
            features = self.features(images.contiguous(memory_format=self.memory_format(images.device)))
        # Some backbones widen the vector after pooling; zeros bring both outputs to the one declared width.
        pooled, tokens = (F.pad(part, (0, self.width - part.shape[-1])) for part in features)
        return Encoding(pooled, tokens, torch.ones_like(tokens[..., 0], dtype=torch.bool))

    def recipe(self, rows: int) -> Recipe:
        if self.frozen:
            return light_recipe(rows)
        # Pretrained networks without batch normalisation, such as ViTs, are wrecked by a convolutional net's rate.
        sturdy = any(isinstance(module, nn.BatchNorm2d) for module in self.modules())
        ratio = 1.0 if not self.pretrained else 0.5 if sturdy else 0.25 if self.lora else 0.025
        epochs = int(np.clip(20_000 / rows, 5, 20)) * (1 if self.pretrained else 2)
        recipe = Recipe(epochs, **fine_tuning_batch(rows), lr=2e-3, weight_decay=0.05, patience=8, schedule="cosine")
        if self.cut and self.pretrained:
            return replace(recipe, epochs=int(np.clip(8_000 / rows, 3, 12)), pretrained_lr_ratio=max(ratio, 0.15))
        return replace(recipe, pretrained_lr_ratio=ratio)

    def save(self, folder: Path) -> dict[str, Any]:
        return {"look": asdict(self.image_settings), "blueprint": self.blueprint, **self.saved_cut()}

    def restore(self, state: dict[str, Any], folder: Path) -> Self:
        bands = state["look"].get("bands")
        self.image_settings = ImageSettings(**state["look"] | {"bands": bands and Bands(**bands)})
        self.blueprint = state["blueprint"]
        self.rebuild()
        return self._finish_building().restore_cut(state)


class PixelAdapter(OnnxAdapter):
    encoder: ImageEncoder

    def metadata(self) -> dict[str, Any]:
        settings = self.encoder.image_settings
        bands = {"bands": [band + 1 for band in settings.bands.used]} if settings.bands else {}
        return {"image_size": settings.size, "interpolation": settings.interpolation, **bands}

    def feeds(self) -> list[dict[str, Any]]:
        settings = self.encoder.image_settings
        is_known = settings.interpolation.upper() in Image.Resampling.__members__
        interpolation = {"interpolation": settings.interpolation if is_known else "bicubic"}
        feed = {"kind": "pixels", **self.metadata(), **interpolation, "draft": settings.decodes_quickly}
        return super().feeds() if settings.bands else [feed]

    def probes(self) -> Images:
        if bands := self.encoder.image_settings.bands:
            values = np.zeros((5, 8, 8, bands.count))
            values[..., bands.used] = self.random.uniform(bands.low, bands.high, (5, 8, 8, len(bands.used)))
            return Images(objects(values))
        return Images(objects(map(Image.fromarray, self.random.integers(256, size=(5, 8, 8, 3), dtype=np.uint8))))


def _layout(batch: Batch) -> Tensor:
    """Return features of where things lie in each image: a small copy, and the extremes of each row and column."""
    images = batch["pixels"].permute(0, 3, 1, 2).float()
    with torch.autocast(images.device.type, enabled=False):
        grey = (augmented(images, batch) if "warp" in batch else images).mean(dim=1, keepdim=True).cpu()
    shapes = [(_LAYOUT_STRIPS, 1), (1, _LAYOUT_STRIPS)]
    extremes = [F.adaptive_max_pool2d(signed, shape) for signed in (grey, -grey) for shape in shapes]
    return torch.cat([part.flatten(1) for part in (F.adaptive_avg_pool2d(grey, _LAYOUT_CELLS), *extremes)], dim=1)


def as_tokens(features: Tensor, channels_last: bool = False) -> Tensor:
    """Return a feature map, tokens or vectors as [batch, length, width]."""
    if features.ndim == 4:
        return features.flatten(1, 2) if channels_last else features.flatten(2).transpose(1, 2)
    return features if features.ndim == 3 else features[:, None]
