"""Binary cross-entropy."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mlx.base.errors import require
from mlx.datasets import Labels
from mlx.losses.base import CellLoss, at_least_fp32


class Bce(CellLoss):
    """Cross-entropy of each label's sigmoid.

    Args:
        pos_weight: Multiplies the cost of positives: a number, "balanced" for each label's ratio of negatives to
            positives, or "sqrt" for the root of that ratio.
    """

    weights: Tensor | None

    def __init__(self, pos_weight: float | Literal["balanced", "sqrt"] | None = None) -> None:
        super().__init__()
        self.pos_weight, self.treats_labels_alike = pos_weight, not isinstance(pos_weight, str)
        fixed = None if pos_weight is None else torch.ones(())
        if isinstance(pos_weight, int | float):
            require(pos_weight > 0, "loss.pos_weight must be positive")
            fixed = torch.tensor(float(pos_weight))
        self.register_buffer("weights", fixed, persistent=False)

    def setup(self, labels: Labels) -> None:
        if isinstance(self.pos_weight, str) and self.weights is not None:
            positives = labels.positive_counts
            ratios = np.maximum(labels.known_counts - positives, 1) / np.maximum(positives, 1)
            self.weights = self.weights.new_tensor(ratios ** (0.5 if self.pos_weight == "sqrt" else 1))

    def costs(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        return F.softplus(-logits) * (1 if self.weights is None else self.weights), F.softplus(logits)

    def cells(self, logits: Tensor, values: Tensor) -> Tensor:
        # The same as the two costs combined, in one kernel.
        logits = at_least_fp32(logits)
        return F.binary_cross_entropy_with_logits(logits, values.to(logits), pos_weight=self.weights, reduction="none")
