"""Losses for data in which a label that is not listed may still be true.

Both are from Zhang et al., "Simple and Robust Loss Design for Multi-Label Learning with Missing Labels" (2021).
"""

import torch
from torch import Tensor

from mlx.base.errors import require
from mlx.losses.base import CellLoss
from mlx.losses.focal import focused


class Hill(CellLoss):
    """A negative costs (1.5 - p) p^2, whose pull fades where the model is sure that it is a positive."""

    def __init__(self, margin: float = 1.0) -> None:
        super().__init__()
        self.margin = margin

    def costs(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        probability = logits.sigmoid()
        return focused(logits - self.margin, 2), (1.5 - probability) * probability.square()


class Splc(CellLoss):
    """Self-paced loss correction: from the second epoch on, a negative above `threshold` counts as a positive."""

    def __init__(self, margin: float = 1.0, threshold: float = 0.6) -> None:
        super().__init__()
        require(0 < threshold < 1, "loss.threshold must lie between 0 and 1")
        self.margin, self.threshold = margin, threshold

    def costs(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        corrected = (logits.sigmoid() > self.threshold) & (self.epoch > 0)
        return focused(logits - self.margin, 2), focused(torch.where(corrected, logits, -logits), 2)
