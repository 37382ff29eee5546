"""Encoders for rows of features."""

import copy
from abc import abstractmethod
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn
from torch.nn import functional as F

from mlx.datasets import Features
from mlx.encoders.base import Batch, Encoder, Encoding, Recipe, light_recipe
from mlx.encoders.matrices import InputLayer, Matrix, densified, dropout
from mlx.encoders.scaling import Scaler, Scaling
from mlx.errors import require


class Trunk(nn.Module):
    """A hidden layer beside a linear path: [batch, inputs] -> [batch, hidden + linear]."""

    def __init__(self, inputs: int, hidden: int, linear: int, dropout: float, input_dropout: float) -> None:
        super().__init__()
        self.input = InputLayer(inputs, hidden + linear, input_dropout)
        self.sizes, self.dropout = (hidden, linear), dropout

    def forward(self, batch: Batch) -> torch.Tensor:
        hidden, linear = self.input(batch).split(self.sizes, dim=1)
        return dropout(torch.cat([F.gelu(hidden), linear], dim=1), self.dropout * self.training)


class ShallowEncoder(Encoder):
    """A `Trunk`, trained from scratch on a matrix that the subclass prepares."""

    scoring_rows = 1024

    def __init__(self, hidden: int, linear: int, dropout: float, input_dropout: float) -> None:
        super().__init__()
        require(min(hidden, linear) >= 0 < hidden + linear, "encoder.hidden + encoder.linear must be positive")
        require(0 <= dropout < 1 and 0 <= input_dropout < 1, "encoder dropout rates must lie in [0, 1)")
        self.width = hidden + linear
        self.layout = (hidden, linear, dropout, input_dropout)

    def build(self, inputs: int) -> Self:
        self.trunk = Trunk(inputs, *self.layout)
        return self

    def forward(self, batch: Batch) -> Encoding:
        return Encoding(self.trunk(batch))

    def for_another_fold(self) -> Self:
        other = copy.deepcopy(self)
        other.trunk.input.reset_parameters()  # Fold models that start apart average better.
        return other


class TableEncoder(Encoder):
    """The preprocessing that the encoders of features share."""

    kind = "features"
    scoring_rows = 1024
    scaling: Scaling

    @abstractmethod
    def build(self, inputs: int) -> Self: ...

    def fit(self, inputs: Features) -> Self:
        self.scaler = Scaler.fit(inputs, self.scaling)
        return self.build(self.scaler.width)

    def prepare(self, inputs: Features) -> Matrix:
        return Matrix(self.scaler.transform(inputs))

    def save(self, folder: Path) -> dict[str, Any]:
        return self.scaler.state()

    def restore(self, state: dict[str, Any], folder: Path) -> Self:
        self.scaler = Scaler.from_state(state)
        return self.build(self.scaler.width)


class Identity(TableEncoder):
    """The scaled features themselves, which makes a head its paper's linear form. Only a batch is ever dense."""

    def __init__(self, scaling: Scaling = "auto") -> None:
        super().__init__()
        self.scaling = scaling

    def build(self, inputs: int) -> Self:
        self.width = inputs
        return self

    def forward(self, batch: Batch) -> Encoding:
        return Encoding(densified(batch, self.width))

    def recipe(self, rows: int) -> Recipe:
        return light_recipe(rows, lr=3e-2 if self.scaler.scaling == "unit" else 5e-3, weight_decay=0.01)


class Mlp(ShallowEncoder, TableEncoder):
    """One hidden layer beside a linear path, on dense or sparse features, categories and missing values."""

    def __init__(
        self,
        hidden: int = 256,
        linear: int = 0,
        dropout: float = 0.5,
        input_dropout: float = 0.2,
        scaling: Scaling = "auto",
    ) -> None:
        super().__init__(hidden, linear, dropout, input_dropout)
        self.scaling = scaling
