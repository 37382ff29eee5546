"""A plain torch module as the encoder of features, of texts or of images."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from mlx.base.components import plain
from mlx.base.errors import UnreadableInput, require
from mlx.base.hub import model_source
from mlx.base.own_modules import build_module, is_from_model_library, try_module
from mlx.datasets import Images, Texts
from mlx.datasets.modalities.image_decoding import raw_bands
from mlx.encoders import hugging_face
from mlx.encoders.backbone import BackboneEncoder
from mlx.encoders.base import Batch, Encoding, Recipe
from mlx.encoders.image.augmentation import Augmentations
from mlx.encoders.image.batches import IMAGENET_MEAN, IMAGENET_STD, ImageSettings, Transform
from mlx.encoders.image.pixels import ImageEncoder, as_tokens
from mlx.encoders.matrices import densified
from mlx.encoders.scaling import Scaling
from mlx.encoders.tabular import TableEncoder
from mlx.encoders.text.sentences import Embedding
from mlx.encoders.text.transformer import Transformer

_IMAGENET = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD, "input_size": (3, 224, 224)}
_LARGEST_NATIVE_SIZE = 384


def _features(output: Any, dimensions: Sequence[int]) -> Tensor:
    """Return the tensor in a module's output: the last of a list of feature maps, or the first of a tuple or a dict."""
    parts = list(output.values()) if isinstance(output, Mapping) else output
    features = parts[-1] if isinstance(output, list) else parts[0] if isinstance(parts, list | tuple) else output
    require(isinstance(features, Tensor), f"it gives a {type(features).__name__}, not a tensor")
    require(features.ndim in dimensions, f"it gives {list(features.shape)}, not [batch, width]")
    return features


def _shared_size(images: Images) -> dict[str, Any]:
    """Return the images' size as `input_size` if they are small squares of one size, as a module likely expects."""
    with suppress(UnreadableInput):  # It is reported when it is decoded for training.
        sides = {side for item in images.items[:32] if item is not None for side in raw_bands(item).shape[:2]}
        if len(sides) == 1 and 8 <= min(sides) <= _LARGEST_NATIVE_SIZE:
            return {"input_size": (3, min(sides), min(sides))}
    return {}


class FeaturesModule(TableEncoder):
    """Runs a module from the scaled features [batch, columns] to [batch, width].

    Args:
        module: The module, which is copied; or a class or a function that makes one, from the number of columns.
    """

    constants = {**TableEncoder.constants, "drops_unused_columns": False}

    def __init__(self, module: Any = None, scaling: Scaling = "auto") -> None:
        super().__init__()
        self.source, self.scaling = [module], scaling  # In a list, it is no part of the network.

    def build(self, inputs: int) -> Self:
        self.wrapped = build_module(self.source.pop(), "encoder", inputs)
        given = f"[batch, {inputs}], the features with categories and gaps encoded; nn.LazyLinear finds that width"
        batch = {"features": torch.zeros(2, inputs)}
        self.width = try_module(self.wrapped, lambda: self(batch).pooled.shape[1], "encoder", given)
        return self

    def forward(self, batch: Batch) -> Encoding:
        return Encoding(_features(self.wrapped(densified(batch, self.scaler.width)), [2]))


class ImageModule(ImageEncoder):
    """Runs a module from normalised images [batch, bands, size, size] to vectors, tokens or a feature map.

    Tokens [batch, length, width] and a map [batch, width, height, across] are averaged, and also go to the head.
    A module whose first convolution takes one band gets grey images.

    Args:
        module: The module, which is copied; or a class or a function that makes one.
        pretrained: Train it at a rate for fine-tuning. By default so for the models of timm, torchvision and
            transformers.
        image_size: The side that images are resized to. By default a timm model's own; or that of the images, if they
            are small squares that are all alike; and otherwise 224.
        mean, std: Of each colour, from 0 to 1. By default a timm model's own, and otherwise ImageNet's.
    """

    def __init__(
        self,
        module: Any = None,
        pretrained: bool | None = None,
        frozen: bool = False,
        image_size: int | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        augment: Augmentations | None = None,
        bands: Sequence[int] | None = None,
        transform: str | Transform | None = None,
        lora: int = 0,
    ) -> None:
        super().__init__(bool(pretrained), frozen, image_size, augment, bands, transform, lora=lora)
        require(all(rgb is None or len(rgb) == 3 for rgb in (mean, std)), "encoder.mean and .std need three values")
        self.source, self.blueprint = [module], {}
        self.given: dict[str, Any] = {"pretrained": pretrained, "mean": mean, "std": std}

    @property
    def wrapped(self) -> torch.nn.Module:
        return self.backbone

    def load_backbone(self, inputs: Images) -> None:
        self.rebuild()
        known: dict[str, Any] = _IMAGENET | _shared_size(inputs) | getattr(self.backbone, "pretrained_cfg", {})
        mean, std = (self.given[name] or known[name] for name in ("mean", "std"))
        self.image_settings = ImageSettings(self.image_size or known["input_size"][-1], mean, std, "bilinear")

    def rebuild(self) -> None:
        self.backbone = build_module(self.source.pop(), "encoder")
        if self.given["pretrained"] is None:
            self.pretrained = is_from_model_library(self.backbone)

    def take_bands(self, count: int) -> None:
        """Do nothing, since the user builds the module for the bands."""

    def width_at(self, side: int, setting: str) -> int:
        first = next((layer for layer in self.backbone.modules() if isinstance(layer, torch.nn.Conv2d)), None)
        self.takes_grey = getattr(first, "in_channels", None) == 1
        images = torch.zeros(2, len(self.get_buffer("mean")), side, side)
        given = f"images of {list(images.shape)}; see encoder.image_size"
        return try_module(self.backbone, lambda: self.features(images)[0].shape[1], "encoder", given)

    def features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        images = images.mean(dim=1, keepdim=True) if self.takes_grey else images
        bands_come_last = getattr(self.backbone, "output_fmt", None) == "NHWC"  # As timm says of Swin.
        tokens = as_tokens(_features(self.backbone(images), [2, 3, 4]), bands_come_last)
        return tokens.mean(dim=1), tokens

    def memory_format(self, device: torch.device) -> torch.memory_format:
        return torch.contiguous_format  # A `view` in the module would fail on channels last.


class TextModule(Transformer):
    """Runs a module from token ids [batch, length] to vectors, or to tokens [batch, length, width] that are averaged.

    If its `forward` takes an `attention_mask` or a `mask`, that is 1 for a token and 0 for padding.

    Args:
        module: The module, which is copied; or a class or a function that makes one, from the size of the vocabulary.
        tokenizer: A Hugging Face tokenizer, its name or its folder. By default that of a transformers model.
        pretrained: Train it at a rate for fine-tuning. By default so for the models of transformers.
    """

    unsaved_options = ("tokenizer",)  # It is saved in the model's folder.

    def __init__(
        self,
        module: Any = None,
        tokenizer: Any = None,
        pretrained: bool | None = None,
        frozen: bool = False,
        max_length: int | None = None,
        lora: int = 0,
    ) -> None:
        super().__init__(plain(module), frozen, max_length, "mean", lora=lora, windows=1)
        self.source, self.tokenizer, self.pretrained = [module], tokenizer, pretrained
        self.embedding = Embedding("mean")

    @property
    def wrapped(self) -> torch.nn.Module:
        return self.backbone

    def fit(self, inputs: Texts) -> Self:
        tokenizer = getattr(self.source[0], "name_or_path", None) if self.tokenizer is None else self.tokenizer
        advice = 'as in encoder={"_target_": module, "tokenizer": "google-bert/bert-base-uncased"}'
        require(tokenizer, f"encoder={self.name} takes token ids, so it needs a Hugging Face tokenizer, {advice}")
        self._build(tokenizer)
        self.length = self.usable_length()
        return self

    def _build(self, tokenizer: Any) -> None:
        if isinstance(tokenizer, str | Path):
            with hugging_face.loading(str(tokenizer), "encoder.tokenizer") as transformers:
                source = model_source(str(tokenizer))
                tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        require(hasattr(tokenizer, "save_pretrained"), "encoder.tokenizer must be one of transformers' tokenizers")
        self.tokenizer, self.backbone = tokenizer, build_module(self.source.pop(), "encoder", len(tokenizer))
        self.pretrained = is_from_model_library(self.backbone) if self.pretrained is None else self.pretrained
        arguments = list(inspect.signature(self.backbone.forward).parameters)
        self.mask_arguments = [name for name in ("attention_mask", "mask") if name in arguments][:1]
        ids = torch.full((2, 4), len(tokenizer) - 1)
        batch, given = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}, f"token ids up to {ids.max()}"
        self.width = try_module(self.backbone, lambda: self(batch).pooled.shape[1], "encoder", given)

    def start_training(self) -> None:
        BackboneEncoder.start_training(self)

    def forward(self, batch: Batch) -> Encoding:
        mask = batch["attention_mask"]
        output = _features(self.backbone(batch["input_ids"], **dict.fromkeys(self.mask_arguments, mask)), [2, 3])
        if output.ndim == 2:
            return Encoding(output)
        return Encoding(self.embedding.pooled(output, mask.bool()), output, mask.bool())

    def recipe(self, rows: int) -> Recipe:
        recipe = super().recipe(rows)
        return recipe if self.pretrained else replace(recipe, epochs=max(recipe.epochs, 10), pretrained_lr_ratio=1.0)

    def save(self, folder: Path) -> dict[str, Any]:
        self.tokenizer.save_pretrained(folder)
        return {"length": self.length}

    def restore(self, state: dict[str, Any], folder: Path) -> Self:
        self._build(folder.resolve())
        self.length = state["length"]
        return self
