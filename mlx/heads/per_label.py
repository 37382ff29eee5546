"""A small network for each label."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mlx.base.errors import require
from mlx.encoders import Encoding
from mlx.heads.base import LogitHead, uniform
from mlx.losses import Loss


class PerLabel(LogitHead):
    """Each label has `hidden` units of its own. All the networks are computed in one product."""

    label_axes = {"hidden_weight": (0,), "hidden_bias": (0,), "weight": (0,), "bias": (0,)}

    def __init__(self, width: int, labels: int, loss: Loss | None = None, hidden: int = 8) -> None:
        super().__init__(width, labels, loss)
        require(hidden > 0, "head.hidden must be positive")
        self.hidden_weight = uniform(labels, hidden, width, fan_in=width)
        self.hidden_bias = nn.Parameter(torch.zeros(labels, hidden))
        self.weight = uniform(labels, hidden, fan_in=hidden)
        self.floats_per_row = labels * hidden

    def forward(self, encoding: Encoding) -> Tensor:
        hidden = F.linear(encoding.pooled, self.hidden_weight.flatten(0, 1), self.hidden_bias.flatten())
        return (F.gelu(hidden).unflatten(1, self.weight.shape) * self.weight).sum(dim=2) + self.bias
