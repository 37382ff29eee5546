"""Compressed sensing of labels."""

import math
from typing import Self

import torch
from torch import Tensor, nn

from mlx.base.errors import require
from mlx.base.label_map import LabelMap
from mlx.datasets import Labels
from mlx.encoders import Encoding
from mlx.heads.base import Encode, Head
from mlx.losses import Targets


class Compressed(Head):
    """Hsu, Kakade, Langford and Zhang, "Multi-Label Prediction via Compressed Sensing" (NIPS 2009).

    Regresses a short random projection of the label vector. Departures: the labels are recovered by projecting in
    turn onto [0, 1] and onto the vectors with that code, which finds sparse vectors as matching pursuit does but
    scores every label; in the target, an unknown cell takes its recovered value.

    Args:
        code: Its length; by default 3 log2(labels + 1), and at most the number of labels.
    """

    constants = {"recovery_steps": 20}
    projection: Tensor  # [labels, code], with orthonormal columns.
    priors: Tensor

    def __init__(self, width: int, labels: int, code: int | None = None) -> None:
        super().__init__(width, labels)
        require(code is None or code > 0, "head.code must be positive")
        length = min(labels, code or math.ceil(3 * math.log2(labels + 1)))
        # The first direction counts the labels, without which being non-negative would not make a vector sparse.
        directions = torch.cat([torch.ones(labels, 1), torch.randn(labels, length - 1)], dim=1)
        self.regression = nn.Linear(width, length)
        self.register_buffer("projection", torch.linalg.qr(directions).Q.contiguous())
        self.register_buffer("priors", torch.zeros(labels))

    @torch.no_grad()
    def setup(self, labels: Labels, encode: Encode) -> None:
        self.priors.copy_(torch.from_numpy(labels.priors()))
        self.regression.weight *= 0.1  # Codes are far smaller than logits.
        self.regression.bias.copy_(self.priors @ self.projection)

    def remap(self, saved: Self, label_map: LabelMap, labels: Labels) -> None:
        """Keep the saved directions as far as they go, and express the saved regression in the new code."""
        shared = slice(1, min(self.projection.shape[1], saved.projection.shape[1]))
        self.projection[label_map.new, shared] = saved.projection[label_map.old, shared]
        self.projection.copy_(torch.linalg.qr(self.projection).Q)
        change = self.projection[label_map.new].T @ saved.projection[label_map.old]
        fresh = self.priors.index_fill(0, label_map.new, 0)
        self.regression.weight.copy_(change @ saved.regression.weight)
        self.regression.bias.copy_(change @ saved.regression.bias + fresh @ self.projection)

    def recover(self, code: Tensor, steps: int | None = None) -> Tensor:
        """[batch, code] -> [batch, labels], about 0 for a negative and 1 for a positive."""
        values = self.priors
        for _ in range(self.constants["recovery_steps"] if steps is None else steps):
            values = values.clamp(0, 1)
            values = values + (code - values @ self.projection) @ self.projection.T
        return values

    def forward(self, encoding: Encoding) -> Tensor:
        return 4 * (self.recover(self.regression(encoding.pooled)) - 0.5)  # The sigmoid's tangent at one half.

    def loss(self, encoding: Encoding, targets: Targets) -> dict[str, Tensor]:
        code = self.regression(encoding.pooled)
        wanted = targets.values.where(targets.known, self.recover(code.detach()))
        return {"code": (code - wanted @ self.projection).square().mean()}
