"""Classifier chains."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from mlx.base.errors import require
from mlx.base.label_map import LabelMap
from mlx.datasets import Labels
from mlx.encoders import Encoding
from mlx.heads.base import LABEL_TO_LABEL_GAIN, Encode, LogitHead, uniform
from mlx.losses import CellLoss, Loss, Targets


class Chain(LogitHead):
    """Read et al., "Classifier Chains for Multi-label Classification" (Machine Learning, 2011).

    Each label's logit also sees the labels before it: true ones in training, where an unknown one enters at its
    prior. Departures: for scores the earlier labels enter as probabilities, and only `decode` uses hard decisions;
    every chain of an ensemble sees all the rows.

    Args:
        chains: One runs from frequent to rare; several take random orders, and vote.
    """

    takes_loss = CellLoss
    constants = {"link_gain": LABEL_TO_LABEL_GAIN}
    label_axes = {"weight": (2,), "links": (1, 2), "bias": (0,), "priors": (0,), "place": (1,)}
    place: Tensor  # [chains, labels]
    priors: Tensor

    def __init__(self, width: int, labels: int, loss: Loss | None = None, chains: int = 1) -> None:
        super().__init__(width, labels, loss)
        require(chains > 0, "head.chains must be positive")
        self.floats_per_row = chains * labels
        self.weight = uniform(chains, width, labels, fan_in=width)
        self.links = nn.Parameter(torch.zeros(chains, labels, labels))
        self.register_buffer("place", torch.rand(chains, labels).argsort(dim=1))
        self.register_buffer("priors", torch.zeros(labels))

    def setup(self, labels: Labels, encode: Encode) -> None:
        super().setup(labels, encode)
        self.priors.copy_(torch.from_numpy(labels.priors()))
        if len(self.place) == 1:
            self.place[0] = self.priors.argsort(descending=True, stable=True).argsort()

    def remap(self, saved: Self, label_map: LabelMap, labels: Labels) -> None:
        self.place += saved.labels  # New labels join at the end, where they change nothing for the others.
        super().remap(saved, label_map, labels)
        self.place = self.place.argsort(dim=1).argsort(dim=1)

    def given(self, encoding: Encoding) -> Callable[[Tensor], Tensor]:
        """Return a function from the labels' values to the logits [chains, batch, labels] that they lead to."""
        base = encoding.pooled @ self.weight + self.bias
        links = self.constants["link_gain"] * self.links * (self.place[:, :, None] < self.place[:, None, :])
        return lambda values: base + (values - self.priors) @ links

    def _run(self, encoding: Encoding, passed_on: Callable[[Tensor], Tensor]) -> Tensor:
        """Update all the links at once until nothing changes. Pass n settles the n-th link, and most settle sooner."""
        logits = self.given(encoding)
        current = logits(self.priors[None])
        for _ in range(self.labels - 1):
            previous, current = current, logits(passed_on(current))
            if not torch.compiler.is_exporting() and torch.allclose(previous, current, rtol=0, atol=1e-6):
                break
        return current

    def forward(self, encoding: Encoding) -> Tensor:
        return self._run(encoding, torch.sigmoid).mean(dim=0)

    def decode(self, encoding: Encoding) -> Tensor:
        return (self._run(encoding, lambda logits: (logits > 0).float()) > 0).float().mean(dim=0) > 0.5

    def loss(self, encoding: Encoding, targets: Targets) -> dict[str, Tensor]:
        logits = self.given(encoding)(targets.values.where(targets.known, self.priors))
        assert isinstance(self.criterion, CellLoss)
        return {"labels": (self.criterion.cells(logits, targets.values.expand_as(logits)) * targets.known).mean()}
