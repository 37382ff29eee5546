"""The encoder contract."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from torch import Tensor, nn

Batch = dict[str, Tensor]


class Encoding(NamedTuple):
    """`pooled` is [batch, width]; `tokens`, if there are any, [batch, length, width]; `mask` marks the real ones."""

    pooled: Tensor
    tokens: Tensor | None = None
    mask: Tensor | None = None

    def float(self, with_tokens: bool = True) -> "Encoding":
        if self.tokens is None or not with_tokens:
            return Encoding(self.pooled.float())
        return Encoding(self.pooled.float(), self.tokens.float(), self.mask)


class Prepared(ABC):
    """Inputs that were scaled, tokenised or decoded once, from which batches are sliced.

    Attributes:
        lengths: [rows], where rows differ in length, so that like can be batched with like.
    """

    lengths: np.ndarray | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batch(self, rows: np.ndarray, noise: tuple[int, ...] | None = None) -> Batch:
        """The encoder's input for these rows. In training, `noise` and the row number seed any augmentation."""


@dataclass(frozen=True)
class Recipe:
    """The trainer settings that suit an encoder; a user's own take their place. See configs/trainer.yaml."""

    epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    patience: int
    schedule: str = "linear"
    warmup: float = 0.1
    averaging: float = 0.0
    clip: float = 1.0
    pretrained_lr_ratio: float = 1.0  # Of `trainer.lr`, where `trainer.encoder_lr` is not given.
    half_precision: bool = True  # Whether the encoder is heavy enough to gain from it.


def light_recipe(rows: int, lr: float = 2e-3, weight_decay: float = 0.1, patience: int = 6) -> Recipe:
    """For what trains in seconds: a constant rate, with averaged weights, until validation stalls."""
    batch_size = int(np.clip(2 ** round(np.log2(rows / 24)), 32, 1024))
    return Recipe(
        epochs=200,
        batch_size=batch_size,
        lr=lr,
        weight_decay=weight_decay,
        patience=max(patience, min(60 * batch_size // rows, 30)),  # An epoch of a small set is only a few steps.
        schedule="constant",
        warmup=0.0,
        averaging=0.7,
        clip=0.0,
        half_precision=False,
    )


class Encoder(nn.Module, ABC):
    """Turns one kind of input into vectors, and owns the preprocessing for it.

    The constructor takes only options. `fit` or `restore` then builds the layers and sets `width`.

    Attributes:
        kind: The inputs that it takes: "features", "text" or "image".
        frozen: The weights stay as they are, so each row is encoded only once.
        skip_path_cost: If set, it prepares a sparse `Matrix`, on which an SVM of this C joins the scores.
        scoring_rows: The batch size outside training.
    """

    kind: ClassVar[str]
    scoring_rows: ClassVar[int] = 64
    width: int
    frozen: bool = False
    skip_path_cost: float | None = None

    @abstractmethod
    def fit(self, inputs: Any) -> Self:
        """Learn the preprocessing from training inputs, and build the layers with their starting weights."""

    @abstractmethod
    def prepare(self, inputs: Any) -> Prepared: ...

    @abstractmethod
    def forward(self, batch: Batch) -> Encoding: ...

    @abstractmethod
    def save(self, folder: Path) -> dict[str, Any]:
        """Return, as JSON data, all that `restore` needs. Files may go into `folder`; weights are saved elsewhere."""

    @abstractmethod
    def restore(self, state: dict[str, Any], folder: Path) -> Self:
        """Rebuild the preprocessing and the layers, without a network."""

    @property
    def trains_quickly(self) -> bool:
        """Whether cross-fitting is affordable by default."""
        return True

    def recipe(self, rows: int) -> Recipe:
        return light_recipe(rows)

    def for_another_fold(self) -> Self:
        """A copy to train on other rows."""
        return copy.deepcopy(self)
