"""The `trainer.*` settings once the encoder's recipe and the device have filled in what the user left open."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

import torch

from mlx.base.distributed import process_count
from mlx.base.hardware import batch_multiple, check_precision, fastest_precision
from mlx.base.settings import Settings
from mlx.encoders import Recipe
from mlx.heads.base import has_many_labels
from mlx.members.optimisers import own_rates

SHORTLIST = 100
_FEWEST_ROWS_A_DEVICE = 16  # Batch normalisation sees only these.
_MOST_RATE_GROWTH = 3


def shortlist_size(given: int | None, labels: int) -> int | None:
    """Return how many of a row's highest scores are kept, or None if all are. `given` is `trainer.shortlist`."""
    usual = SHORTLIST if has_many_labels(labels) else 0
    return min(usual if given is None else given, labels) or None


def resolved(settings: Settings, recipe: Recipe, device: torch.device) -> "ResolvedSettings":
    """Fill unset values from the encoder's defaults and the device. `settings.folds` must be set by now."""
    given = {name: value for name, value in vars(settings).items() if value is not None}
    recipe = _suited_to(recipe, device) if settings.batch_size is None else recipe
    values = {item.name: getattr(recipe, item.name) for item in fields(Settings) if hasattr(recipe, item.name)}
    values |= own_rates(settings.optimizer) | given
    values.setdefault("encoder_lr", values["lr"] * recipe.pretrained_lr_ratio)
    if settings.precision == "auto":
        values["precision"] = fastest_precision(device) if recipe.half_precision else "fp32"
    check_precision(values["precision"], device)
    if settings.batch_size and recipe.most_batch_size:  # A step that had to be made smaller says that memory is short.
        values.setdefault("eval_batch_size", 4 * math.ceil(settings.batch_size / process_count()))
    input_lrs = {name: given.get("encoder_lr", values["lr"] * ratio) for name, ratio in recipe.input_lr_ratios.items()}
    return ResolvedSettings(**values, input_lrs=input_lrs | recipe.input_lrs)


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
    schedule: str | Callable[..., Any]
    warmup: float
    clip: float
    averaging: float
    patience: int
    folds: int
    precision: Literal["fp32", "bf16", "fp16"]
    head_first: float = 0.0
    layer_decay: float = 1.0
    input_lrs: dict[str, float] = field(default_factory=dict)
