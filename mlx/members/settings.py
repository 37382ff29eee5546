"""The `trainer.*` settings."""

import math
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Literal

import torch

from mlx.encoders import Recipe
from mlx.errors import require
from mlx.hardware import batch_multiple, check_precision, fastest_precision
from mlx.processes import process_count

_FEWEST_ROWS_A_DEVICE = 16  # Batch normalisation sees only these.
_MOST_RATE_GROWTH = 3


@dataclass(frozen=True)
class Settings:
    """How to train. None leaves the choice to the encoder's recipe; configs/trainer.yaml describes each setting."""

    epochs: int | None = None
    batch_size: int | None = None
    accumulate: int = 1
    lr: float | None = None
    encoder_lr: float | None = None
    weight_decay: float | None = None
    schedule: Literal["constant", "linear", "cosine"] | None = None
    warmup: float | None = None
    clip: float | None = None
    averaging: float | None = None
    resample: float = 0.0
    patience: int | None = None
    folds: int | None = None
    val_size: float = 0.2
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    device: str = "auto"
    compile: bool = False
    checkpoint_minutes: float = 10.0
    eval_batch_size: int | None = None
    workers: int | None = None
    cache_gb: float | None = None
    head_first: float | None = None
    layer_decay: float | None = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value is None:
                continue
            if name in ("epochs", "batch_size", "accumulate", "patience", "folds", "eval_batch_size"):
                require(value >= 1, f"trainer.{name} must be at least 1, not {value}")
            if name in (
                "lr",
                "encoder_lr",
                "weight_decay",
                "clip",
                "resample",
                "checkpoint_minutes",
                "workers",
                "cache_gb",
            ):
                require(value >= 0, f"trainer.{name} must not be negative")
            if name in ("warmup", "averaging", "head_first"):
                require(0 <= value < 1, f"trainer.{name} must lie in [0, 1), not {value}")
        require(0 < self.val_size < 1, f"trainer.val_size must lie between 0 and 1, not {self.val_size}")
        require(self.layer_decay is None or 0 < self.layer_decay <= 1, "trainer.layer_decay must lie in (0, 1]")

    def resolved(self, recipe: Recipe, device: torch.device) -> "ResolvedSettings":
        """Fill unset values from the encoder's defaults and the device. `folds` must be set by now."""
        given = {item.name: value for item in fields(Settings) if (value := getattr(self, item.name)) is not None}
        recipe = _suited_to(recipe, device) if self.batch_size is None else recipe
        values = {
            item.name: getattr(recipe, item.name) for item in fields(Settings) if hasattr(recipe, item.name)
        } | given
        values.setdefault("encoder_lr", values["lr"] * recipe.pretrained_lr_ratio)
        if self.precision == "auto":
            values["precision"] = fastest_precision(device) if recipe.half_precision else "fp32"
        check_precision(values["precision"], device)
        if self.batch_size and recipe.most_batch_size:  # A step that had to be made smaller says that memory is short.
            values.setdefault("eval_batch_size", 4 * math.ceil(self.batch_size / process_count()))
        input_lrs = {
            name: given.get("encoder_lr", values["lr"] * ratio) for name, ratio in recipe.input_lr_ratios.items()
        }
        return ResolvedSettings(**values, input_lrs=input_lrs | recipe.input_lrs)

    completed = resolved  # Its name in release 0.1.


def _suited_to(recipe: Recipe, device: torch.device) -> Recipe:
    """The recipe with a batch that fills every device, and with Adam's rates raised by the root of its growth."""
    if not recipe.most_batch_size:
        return recipe
    filling = recipe.batch_size * batch_multiple(device) * process_count()
    size = max(min(filling, recipe.most_batch_size), _FEWEST_ROWS_A_DEVICE * process_count())
    return replace(recipe, batch_size=size, lr=recipe.lr * min(size / recipe.batch_size, _MOST_RATE_GROWTH**2) ** 0.5)


@dataclass(frozen=True, kw_only=True)
class ResolvedSettings(Settings):
    """`Settings` in which every value has been chosen.

    Attributes:
        input_lrs: With several inputs, the learning rate of each one's encoder by name, unless it is frozen.
    """

    epochs: int
    batch_size: int
    lr: float
    encoder_lr: float
    weight_decay: float
    schedule: Literal["constant", "linear", "cosine"]
    warmup: float
    clip: float
    averaging: float
    patience: int
    folds: int
    precision: Literal["fp32", "bf16", "fp16"]
    head_first: float = 0.0
    layer_decay: float = 1.0
    input_lrs: dict[str, float] = field(default_factory=dict)
