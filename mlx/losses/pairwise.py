"""Losses that rank a row's positives above its negatives. Any weight counts as a whole positive."""

import torch
from torch import Tensor
from torch.nn import functional as F

from mlx.base.errors import require
from mlx.losses.base import Loss, Targets, at_least_fp32


def _pairs(logits: Tensor, targets: Targets) -> tuple[Tensor, Tensor, Tensor]:
    """For each stored cell: its row; its lead over every label of the row; and which of those make a pair with it."""
    row, column, weight = targets.cells
    return row, logits[row, column][:, None] - logits[row], targets.negative[row] & (weight > 0)[:, None]


def _log_sum_exp(values: Tensor, mask: Tensor, dim: int) -> Tensor:
    """Return the log-sum-exp of the marked values. With none it is very negative but finite, as its gradient is."""
    return values.masked_fill(~mask, -1e4).logsumexp(dim=dim)


class RankHinge(Loss):
    """Rank-SVM's loss (Elisseeff and Weston, NIPS 2001): the mean hinge over a row's (positive, negative) pairs."""

    def forward(self, logits: Tensor, targets: Targets) -> Tensor:
        row, leads, paired = _pairs(at_least_fp32(logits), targets)
        pairs = (targets.positive.sum(dim=1) * targets.negative.sum(dim=1)).clamp(min=1)
        return (((1 - leads).relu() * paired).sum(dim=1) / pairs[row]).sum() / len(logits)


class CalibratedRank(Loss):
    """Fürnkranz et al., "Multilabel Classification via Calibrated Label Ranking" (Machine Learning, 2008).

    A virtual label at 0 lies below the positives and above the negatives, and every ordered pair costs its logistic
    loss. Departure: a pair's classifier is the difference of two scores, not a model of its own.
    """

    def forward(self, logits: Tensor, targets: Targets) -> Tensor:
        logits = at_least_fp32(logits)
        _, leads, paired = _pairs(logits, targets)
        virtual = F.softplus(torch.where(targets.positive, -logits, logits)) * targets.known
        return ((F.softplus(-leads) * paired).sum() + virtual.sum()) / logits.numel()


class Zlpr(Loss):
    """Su et al., "ZLPR: A Novel Loss for Multi-label Classification" (2022): calibrated ranking, made smooth."""

    def forward(self, logits: Tensor, targets: Targets) -> Tensor:
        logits = at_least_fp32(logits)
        sides = _log_sum_exp(logits, targets.negative, 1), _log_sum_exp(-logits, targets.positive, 1)
        return F.softplus(torch.stack(sides)).sum(dim=0).mean()


class TwoWay(Loss):
    """Kobayashi, "Two-way Multi-Label Loss" (CVPR 2023): a soft margin within each row and within each label.

    It compares the rows of a batch, so each process or accumulation step sees only its own.
    """

    def __init__(self, positive_temperature: float = 4.0, negative_temperature: float = 1.0) -> None:
        super().__init__()
        require(min(positive_temperature, negative_temperature) > 0, "loss temperatures must be positive")
        self.temperatures = positive_temperature, negative_temperature

    def forward(self, logits: Tensor, targets: Targets) -> Tensor:
        logits, (up, down) = at_least_fp32(logits), self.temperatures
        total = logits.new_zeros(())
        for dim in (0, 1):
            lowest_positive = -up * _log_sum_exp(-logits / up, targets.positive, dim)
            overlap = down * _log_sum_exp(logits / down, targets.negative, dim) - lowest_positive
            total = total + F.softplus(overlap).sum() / targets.positive.any(dim=dim).sum().clamp(min=1)
        return total
