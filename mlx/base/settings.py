"""The `trainer.*` settings as the user gives them. Checking them needs no torch, so a mistake is reported at once."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from mlx.base.components import checked_options, plain, resolved_function
from mlx.base.errors import nearest, require
from mlx.base.meanings import MEANINGS, meaning

OPTIMISERS, SCHEDULES = ("adamw", "adam", "sgd"), ("constant", "linear", "cosine")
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
        if isinstance(self.optimizer, str) and not resolved_function(self.optimizer):
            advice = f"{nearest(self.optimizer, OPTIMISERS)}, or give a class's dotted path"
            require(self.optimizer in OPTIMISERS, f"trainer.optimizer cannot be {self.optimizer}; {advice}")
        advice = "choose from auto, cpu, cuda, cuda:N, mps"
        require(
            re.fullmatch(r"auto|(cpu|cuda|mps)(:\d+)?", self.device), f"there is no device {self.device!r}; {advice}"
        )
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
