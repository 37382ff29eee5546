"""Losses that turn down the cells which are already right."""

import torch
from torch import Tensor
from torch.nn import functional as F

from mlx.base.errors import require
from mlx.losses.base import CellLoss


def focused(logits: Tensor, gamma: float) -> Tensor:
    """-(1 - p)^gamma log p, with the power taken in log space so that its gradient is finite at p = 1."""
    return -torch.exp(gamma * F.logsigmoid(-logits)) * F.logsigmoid(logits)


class Focal(CellLoss):
    """Lin et al., "Focal Loss for Dense Object Detection" (ICCV 2017). `alpha` weighs positives against negatives."""

    def __init__(self, gamma: float = 2.0, alpha: float | None = None) -> None:
        super().__init__()
        require(gamma >= 0, "loss.gamma must not be negative")
        require(alpha is None or 0 < alpha < 1, "loss.alpha must lie between 0 and 1")
        self.gamma, self.weights = gamma, (1.0, 1.0) if alpha is None else (alpha, 1 - alpha)

    def costs(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        return self.weights[0] * focused(logits, self.gamma), self.weights[1] * focused(-logits, self.gamma)


class Asl(CellLoss):
    """Ridnik et al., "Asymmetric Loss for Multi-Label Classification" (ICCV 2021), with their COCO settings.

    A negative's probability is lowered by `margin` before it costs anything. As in the authors' recipe, no gradient
    flows through the focusing weights. Departure: the mean over cells, where they take the sum.
    """

    def __init__(self, gamma_positive: float = 0.0, gamma_negative: float = 4.0, margin: float = 0.05) -> None:
        super().__init__()
        require(min(gamma_positive, gamma_negative) >= 0, "loss.gamma_positive and gamma_negative must not be negative")
        require(0 <= margin < 1, "loss.margin must lie in [0, 1)")
        self.gamma_positive, self.gamma_negative, self.margin = gamma_positive, gamma_negative, margin

    def costs(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        miss = torch.sigmoid(-logits)
        shifted_miss = (miss + self.margin).clamp(max=1)
        log_shifted_miss = shifted_miss.log() if self.margin else F.logsigmoid(-logits)
        return (
            -(miss.detach() ** self.gamma_positive) * F.logsigmoid(logits),
            -((1 - shifted_miss.detach()) ** self.gamma_negative) * log_shifted_miss,
        )
