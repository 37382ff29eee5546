"""Losses for labels that differ widely in frequency."""

import numpy as np
import torch
from torch import Tensor

from mlx.base.errors import require
from mlx.datasets import Labels
from mlx.losses.base import Loss, Targets, at_least_fp32
from mlx.losses.focal import focused


class DistributionBalanced(Loss):
    """Wu et al., "Distribution-Balanced Loss" (ECCV 2020), with their COCO settings.

    Its weights undo what class-aware sampling does to co-occurring labels, so it goes with `trainer.resample=1`.

    Args:
        centre: The paper's mu, about which the rebalancing weight rises.
        negative_scale: The paper's lambda, which lets negatives go sooner.
    """

    rarity: Tensor
    shift: Tensor

    def __init__(self, centre: float = 0.2, negative_scale: float = 2.0) -> None:
        super().__init__()
        require(negative_scale > 0, "loss.negative_scale must be positive")
        self.centre, self.negative_scale = centre, negative_scale
        self.register_buffer("rarity", torch.ones(()), persistent=False)
        self.register_buffer("shift", torch.zeros(()), persistent=False)

    def setup(self, labels: Labels) -> None:
        positives = np.maximum(labels.positive_counts, 1)
        odds_against = np.maximum(labels.known_counts / positives - 1, 1 / len(labels))
        self.rarity = self.rarity.new_tensor(1 / positives)
        self.shift = self.shift.new_tensor(0.05 / self.negative_scale * np.log(odds_against))

    def forward(self, logits: Tensor, targets: Targets) -> Tensor:
        shifted, scale = at_least_fp32(logits) - self.shift, self.negative_scale
        # A row without positives was not oversampled, and gets the full weight.
        ratio = self.rarity / (targets.positive * self.rarity).sum(dim=1, keepdim=True).clamp(min=1e-12)
        costs = torch.lerp(focused(-scale * shifted, 2) / scale, focused(shifted, 2), targets.values)
        return (2 * (0.1 + torch.sigmoid(10 * (ratio - self.centre))) * costs * targets.known).mean()


class SoftF1(Loss):
    """One minus the batch's macro-F1, with probabilities for decisions: sigmoidF1 (Bénédict et al., TMLR 2022).

    It compares the rows of a batch, so each process or accumulation step sees only its own.
    """

    def forward(self, logits: Tensor, targets: Targets) -> Tensor:
        predicted = at_least_fp32(logits).sigmoid() * targets.known
        hits, cells = (predicted * targets.values).sum(dim=0), (predicted + targets.values).sum(dim=0)
        return 1 - (2 * hits / cells.clamp(min=1e-6)).mean()
