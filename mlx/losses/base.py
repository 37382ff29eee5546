"""The loss contract."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from mlx.base.hardware import to_device
from mlx.datasets import Labels
from mlx.datasets.labels import row_cells


@dataclass(frozen=True)
class Targets:
    """The labels of a batch. They stay sparse until `values` or `known` is asked for.

    Attributes:
        cells: The batch row, the label and the weight (NaN for unknown) of each cell that is not negative.
        rows: [batch] positions among the rows whose labels `Head.setup` saw.
        on_host: After `to`, the same targets on the CPU.
    """

    shape: tuple[int, int]
    cells: tuple[Tensor, Tensor, Tensor]
    rows: Tensor
    on_host: "Targets | None" = None

    @classmethod
    def of(cls, labels: Labels, rows: np.ndarray, device: torch.device | str = "cpu") -> Self:
        offsets, columns, weights = row_cells(labels.matrix, rows)
        parts = (np.repeat(np.arange(len(rows)), np.diff(offsets)), columns, weights, rows)
        row, column, weight, positions = map(torch.from_numpy, parts)
        return cls((len(rows), len(labels.names)), (row, column, weight), positions).to(device)

    def to(self, device: torch.device | str) -> Self:
        if torch.device(device).type == "cpu":
            return self
        row, column, weight, positions = (to_device(part, device) for part in (*self.cells, self.rows))
        return type(self)(self.shape, (row, column, weight), positions, self)

    def pin_memory(self) -> Self:
        """A `DataLoader` calls this, so that the copy to a GPU need not wait."""
        row, column, weight, positions = (part.pin_memory() for part in (*self.cells, self.rows))
        return type(self)(self.shape, (row, column, weight), positions)

    @property
    def host(self) -> "Targets":
        """These targets on the CPU, to work out shapes from. Reading them from a GPU would wait for its queued work."""
        return self.on_host or self

    def most_positives(self) -> int:
        """Return the number of positives of the row that has the most."""
        row, _, weight = self.host.cells
        return int(row[weight > 0].bincount(minlength=1).max())

    def mixed(self, kept_share: Tensor) -> "Targets":
        """Blend each row with the one before it, as mixup does. A cell that is unknown in either is unknown."""
        share, before = kept_share[:, None], self._dense.roll(1, dims=0)
        return self.from_dense(self._dense.where(share == 1, before.lerp(self._dense, share)), self.rows)

    def without(self, is_left_out: Tensor) -> "Targets":
        """Return these targets with every cell unknown in the rows that a [batch] mask marks."""
        return self.from_dense(self._dense.masked_fill(is_left_out[:, None], torch.nan), self.rows)

    @classmethod
    def from_dense(cls, truth: Tensor, rows: Tensor | None = None) -> Self:
        """From [batch, labels] with NaN for unknown."""
        row, column = (truth != 0).nonzero(as_tuple=True)
        rows = torch.arange(len(truth), device=truth.device) if rows is None else rows
        weights = truth[row, column] if truth.is_floating_point() else truth[row, column].float()
        return cls((len(truth), truth.shape[1]), (row, column, weights), rows)

    @cached_property
    def _dense(self) -> Tensor:
        row, column, weight = self.cells
        return weight.new_zeros(self.shape).index_put_((row, column), weight)

    @cached_property
    def values(self) -> Tensor:
        """[batch, labels] in [0, 1], with 0 for unknown."""
        return self._dense.nan_to_num(0.0)

    @cached_property
    def known(self) -> Tensor:
        return ~self._dense.isnan()

    @cached_property
    def positive(self) -> Tensor:
        return self._dense > 0

    @cached_property
    def negative(self) -> Tensor:
        return self._dense == 0


class Loss(nn.Module, ABC):
    """A scalar from logits [batch, labels]: the mean over rows of a cost to which unknown cells add nothing.

    As a mean over rows, it gives the same gradient however a batch is cut up among devices or accumulation steps.

    Attributes:
        epoch: Set by the training loop, from 0.
        is_distribution: The logits are those of a softmax over the labels, not of a sigmoid each.
    """

    epoch: int = 0
    is_distribution: bool = False

    def check(self, labels: Labels) -> None:
        """Refuse training labels that it cannot learn from."""

    def setup(self, labels: Labels) -> None:
        """Look at the training labels once, before training."""

    @abstractmethod
    def forward(self, logits: Tensor, targets: Targets) -> Tensor: ...


class CellLoss(Loss):
    """A loss with a cost for each cell by itself, which a head may also apply to cells of its own.

    Attributes:
        treats_labels_alike: A cell's cost does not depend on which label it is of, so labels can be sampled.
    """

    treats_labels_alike: bool = True

    @abstractmethod
    def costs(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """What each cell of [..., labels] costs if it is positive, and if it is negative."""

    def cells(self, logits: Tensor, values: Tensor) -> Tensor:
        """Return each cell's cost: `values` times that of a positive, plus the rest times that of a negative."""
        if_positive, if_negative = self.costs(at_least_fp32(logits))
        return values * if_positive + (1 - values) * if_negative

    def forward(self, logits: Tensor, targets: Targets) -> Tensor:
        return (self.cells(logits, targets.values) * targets.known).mean()


def at_least_fp32(logits: Tensor) -> Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32))
