"""The `trainer.*` settings."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self

import torch

from mlx.base.components import checked_options, plain, resolved_function
from mlx.base.distributed import process_count
from mlx.base.errors import nearest, require
from mlx.base.hardware import batch_multiple, check_precision, fastest_precision
from mlx.encoders import Recipe
from mlx.heads.base import has_many_labels
from mlx.members.optimisers import SCHEDULES, optimiser_factory, own_rates
from mlx.metrics.meanings import MEANINGS, meaning

SHORTLIST = 100
_FEWEST_ROWS_A_DEVICE = 16  # Batch normalisation sees only these.
_MOST_RATE_GROWTH = 3
RANGES: list[tuple[list[str], str, Callable[[float], bool]]] = [
    (["epochs", "batch_size", "accumulate", "patience", "folds", "eval_batch_size"], "be at least 1", lambda x: x >= 1),
    (["lr", "encoder_lr", "weight_decay", "clip", "resample"], "not be negative", lambda x: x >= 0),
    (["checkpoint_minutes", "workers", "cache_gb", "shortlist"], "not be negative", lambda x: x >= 0),
    (["warmup", "averaging", "head_first"], "lie in [0, 1)", lambda x: 0 <= x < 1),
    (["val_size"], "lie between 0 and 1", lambda x: 0 < x < 1),
    (["minutes"], "be positive and finite", lambda x: 0 < x < math.inf),
    (["layer_decay"], "lie in (0, 1]", lambda x: 0 < x <= 1),
]


@dataclass(frozen=True)
class Settings:
    """How to train. None leaves the choice to the encoder's recipe; configs/trainer.yaml describes each setting."""

    epochs: int | None = None
    batch_size: int | None = None
    accumulate: int = 1
    lr: float | None = None
    encoder_lr: float | None = None
    weight_decay: float | None = None
    schedule: str | Callable[..., Any] | None = None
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
    optimizer: Any = "adamw"
    monitor: str | Callable[..., Any] = "auto"
    minutes: float | None = None
    shortlist: int | None = None

    def __post_init__(self) -> None:
        for names, wording, fits in RANGES:
            for name in names:
                value = getattr(self, name)
                require(value is None or fits(value), f"trainer.{name} must {wording}, not {value}")
        optimiser_factory(self.optimizer)
        if self.schedule is not None and not resolved_function(self.schedule):
            advice = f"{nearest(str(self.schedule), SCHEDULES)}, or give a function that makes a torch scheduler"
            require(self.schedule in SCHEDULES, f"there is no trainer.schedule {self.schedule!r}; {advice}")
        if not resolved_function(self.monitor) and (name := str(self.monitor)) != "auto":
            advice = nearest(name, (known.replace("@k", "@5") for known in MEANINGS))
            require(meaning(name), f"trainer.monitor={name} is not a metric; {advice}")

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Take `trainer.*` settings by name, and check their names and types."""
        return cls(**checked_options(cls, given, "trainer"))

    def plain(self) -> dict[str, Any]:
        """Return the settings as plain data, with a function's name in its place."""
        return {name: plain(value) for name, value in vars(self).items()}

    def shortlist_for(self, labels: int) -> int | None:
        """Return how many of a row's highest scores are kept, or None if all are."""
        return min(SHORTLIST * has_many_labels(labels) if self.shortlist is None else self.shortlist, labels) or None

    def resolved(self, recipe: Recipe, device: torch.device) -> "ResolvedSettings":
        """Fill unset values from the encoder's defaults and the device. `folds` must be set by now."""
        given = {item.name: value for item in fields(Settings) if (value := getattr(self, item.name)) is not None}
        recipe = _suited_to(recipe, device) if self.batch_size is None else recipe
        values = {item.name: getattr(recipe, item.name) for item in fields(Settings) if hasattr(recipe, item.name)}
        values |= own_rates(self.optimizer) | given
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
