"""The `trainer.*` settings."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import torch

from mlx.encoders import Recipe
from mlx.errors import require
from mlx.hardware import fastest_precision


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

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value is None:
                continue
            if name in ("epochs", "batch_size", "accumulate", "patience", "folds"):
                require(value >= 1, f"trainer.{name} must be at least 1, not {value}")
            if name in ("lr", "encoder_lr", "weight_decay", "clip", "resample", "checkpoint_minutes"):
                require(value >= 0, f"trainer.{name} must not be negative")
            if name in ("warmup", "averaging"):
                require(0 <= value < 1, f"trainer.{name} must lie in [0, 1), not {value}")
        require(0 < self.val_size < 1, f"trainer.val_size must lie between 0 and 1, not {self.val_size}")

    def completed(self, recipe: Recipe, device: torch.device) -> Any:
        """These settings with nothing left to choose."""
        chosen = {
            name: getattr(recipe, name)
            for name, value in asdict(self).items()
            if value is None and name != "encoder_lr"
        }
        settings: Any = replace(self, **chosen)
        if settings.encoder_lr is None:
            settings = replace(settings, encoder_lr=settings.lr * recipe.pretrained_lr_ratio)
        if settings.precision == "auto":
            precision = fastest_precision(device) if recipe.half_precision else "fp32"
            settings = replace(settings, precision=precision)
        require(settings.precision != "fp16" or device.type != "cpu", "trainer.precision=fp16 needs a GPU; try bf16")
        return settings
