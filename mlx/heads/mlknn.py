"""ML-kNN."""

from typing import Self

import torch
from torch import Tensor

from mlx.base.errors import require
from mlx.base.label_map import LabelMap
from mlx.datasets import Labels
from mlx.encoders import Encoding
from mlx.heads.base import Encode, Head
from mlx.heads.linear import Linear
from mlx.losses import Targets

_ROWS_AT_ONCE = 512


class MlKnn(Head):
    """Zhang and Zhou, "ML-KNN: A Lazy Learning Approach to Multi-Label Learning" (Pattern Recognition, 2007).

    A label's posterior log-odds given how many of the row's k nearest training rows have it. The model keeps the
    training rows' encodings. Departures: neighbours give no gradient, so a linear probe trains the encoder; a row
    whose label is unknown is left out of that label's statistics, and as a neighbour does not count for it.
    """

    memory: Tensor  # [training rows, width]
    memory_labels: Tensor  # [training rows, labels]
    log_odds: Tensor  # [k + 1, labels]

    def __init__(self, width: int, labels: int, k: int = 10, smoothing: float = 1.0) -> None:
        super().__init__(width, labels)
        require(k > 0 and smoothing > 0, "head.k and head.smoothing must be positive")
        self.k, self.smoothing, self.floats_per_row = k, smoothing, k * labels + 50_000
        self.probe = Linear(width, labels)
        self.register_buffer("memory", torch.zeros(0, width))
        self.register_buffer("memory_labels", torch.zeros(0, labels, dtype=torch.bool))
        self.register_buffer("log_odds", torch.zeros(k + 1, labels))

    def setup(self, labels: Labels, encode: Encode) -> None:
        self.probe.setup(labels, encode)
        self.memory_labels = torch.from_numpy(labels.dense() > 0).to(self.log_odds.device)
        self.memory = self.log_odds.new_zeros(len(labels), self.width)

    def remap(self, saved: Self, label_map: LabelMap, labels: Labels) -> None:
        self.probe.remap(saved.probe, label_map, labels)

    def refresh(self, labels: Labels, encode: Encode) -> None:
        self.memory.copy_(encode())
        rows = torch.arange(len(self.memory), device=self.memory.device)
        with torch.autocast(self.memory.device.type, enabled=False):
            counts = torch.cat([self._counts(self.memory[part], part) for part in rows.split(_ROWS_AT_ONCE)])
        sides = []
        for cells in (self.memory_labels, torch.from_numpy(labels.dense() == 0).to(counts.device)):
            histogram = torch.zeros_like(self.log_odds).scatter_add_(0, counts, cells.float()) + self.smoothing
            sides.append(((cells.sum(dim=0) + self.smoothing) * histogram / histogram.sum(dim=0)).log())
        self.log_odds.copy_(sides[0] - sides[1])

    def _counts(self, features: Tensor, themselves: Tensor | None = None) -> Tensor:
        """[batch, labels]: how many of each row's neighbours have each label."""
        distances = self.memory.square().sum(dim=1) - 2 * features @ self.memory.T
        if themselves is not None:
            distances.scatter_(1, themselves[:, None], torch.inf)
        nearest = distances.topk(min(self.k, len(self.memory) - 1), largest=False).indices
        return self.memory_labels[nearest].sum(dim=1)

    def forward(self, encoding: Encoding) -> Tensor:
        return self.log_odds.gather(0, self._counts(encoding.pooled))

    def decode(self, encoding: Encoding) -> Tensor:
        return self(encoding) > 0

    def loss(self, encoding: Encoding, targets: Targets) -> dict[str, Tensor]:
        return {"probe": self.probe.loss(encoding, targets)["labels"]}
