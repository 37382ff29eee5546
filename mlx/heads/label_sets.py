"""Heads that choose among the label sets seen in training: label powerset, RAkEL and CML."""

import logging
from abc import abstractmethod
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mlx.base.errors import require
from mlx.base.label_map import LabelMap
from mlx.datasets import Labels
from mlx.encoders import Encoding
from mlx.heads.base import LABEL_TO_LABEL_GAIN, Encode, Head, uniform
from mlx.losses import Targets

log = logging.getLogger(__name__)


class SetHead(Head):
    """A softmax over candidate sets, for each of some subsets of the labels.

    A row's likelihood is summed over the candidates that agree best with its known cells. A label's score is the
    log-odds of its marginal probability, averaged over the subsets that have it.
    """

    members: Tensor  # [subsets, size] labels.
    sets: Tensor  # [subsets, candidates, size] of 0 and 1.
    counts: Tensor  # [subsets, candidates] training rows; 0 for padding.

    def __init__(self, width: int, labels: int, members: Tensor, max_sets: int) -> None:
        super().__init__(width, labels)
        require(max_sets > 0, "head.max_sets must be positive")
        subsets, size = members.shape
        self.candidates = min(max_sets, 2 ** min(size, 30))
        self.floats_per_row = 4 * subsets * (self.candidates + size)
        self.register_buffer("members", members)
        self.register_buffer("sets", torch.zeros(subsets, self.candidates, size))
        self.register_buffer("counts", torch.zeros(subsets, self.candidates))

    @abstractmethod
    def set_logits(self, encoding: Encoding) -> Tensor:
        """[subsets, batch, candidates]."""

    def setup(self, labels: Labels, encode: Encode) -> None:
        positive = labels.positive.astype(bool).tocsc()
        seen = [np.unique(positive[:, part].toarray(), axis=0, return_counts=True) for part in self.members.tolist()]
        most = max(len(counts) for _, counts in seen)
        if most > self.candidates:
            log.warning(f"kept the {self.candidates:,} commonest label sets; rows with others count as the nearest")
        kept = min(most, self.candidates)
        self.sets, self.counts = self.sets[:, :kept].clone(), self.counts[:, :kept].clone()
        for subset, (sets, counts) in enumerate(seen):
            order = np.argsort(-counts, kind="stable")[:kept]
            self.sets[subset, : len(order)] = torch.from_numpy(sets[order])
            self.counts[subset, : len(order)] = torch.from_numpy(counts[order])

    def log_probabilities(self, encoding: Encoding) -> Tensor:
        return self.set_logits(encoding).masked_fill(self.counts[:, None] == 0, -torch.inf).log_softmax(dim=2)

    def _by_label(self, values: Tensor) -> Tensor:
        """[subsets, batch, size] -> each label's mean over its subsets, [batch, labels]."""
        cells, members = values.transpose(0, 1).flatten(1), self.members.flatten()
        total = cells.new_zeros(cells.shape[0], self.labels).index_add(1, members, cells)
        return total / cells.new_zeros(self.labels).index_add(0, members, cells.new_ones(len(members)))

    def forward(self, encoding: Encoding) -> Tensor:
        probabilities = self.log_probabilities(encoding).exp()
        yes, no = (self._by_label(probabilities @ sets).clamp(min=1e-9) for sets in (self.sets, 1 - self.sets))
        return yes.log() - no.log()

    def decode(self, encoding: Encoding) -> Tensor:
        best = self.log_probabilities(encoding).argmax(dim=2, keepdim=True)
        return self._by_label(self.sets.take_along_dim(best, 1)) > 0.5

    def loss(self, encoding: Encoding, targets: Targets) -> dict[str, Tensor]:
        signs = (targets.positive.float() - targets.negative.float())[:, self.members].transpose(0, 1)
        agreement = (signs @ self.sets.mT).masked_fill(self.counts[:, None] == 0, -torch.inf)
        disagrees = agreement < agreement.amax(dim=2, keepdim=True)
        log_p = self.log_probabilities(encoding).masked_fill(disagrees, -torch.inf)
        return {"sets": -log_p.logsumexp(dim=2).mean() / self.members.shape[1]}


class Powerset(SetHead):
    """Label powerset: each set is a class. With `size`, RAkEL (Tsoumakas and Vlahavas, ECML 2007).

    Args:
        size: RAkEL's number of labels in a subset.
        subsets: How many RAkEL draws; by default twice the number of labels, and never too few to cover them all.
    """

    def __init__(
        self, width: int, labels: int, size: int | None = None, subsets: int | None = None, max_sets: int = 2000
    ) -> None:
        require(size is None or size > 0, "head.size must be positive")
        members = torch.arange(labels)[None]
        if size is not None and size < labels:
            # Each shuffle is cut into subsets, the last of which wraps around, so the first one covers every label.
            each = -(-labels // size)
            count = max(subsets or 2 * labels, each)
            shuffles = torch.rand(-(-count // each), labels).argsort(dim=1)
            members = shuffles[:, torch.arange(each * size) % labels].reshape(-1, size)[:count]
        super().__init__(width, labels, members, max_sets)
        self.weight = uniform(len(members), width, self.candidates, fan_in=width)
        self.bias = nn.Parameter(torch.zeros(len(members), self.candidates))

    def idle_options(self) -> dict[str, str]:
        return {"subsets": "head.size does not divide the labels into subsets"} if len(self.weight) == 1 else {}

    def setup(self, labels: Labels, encode: Encode) -> None:
        super().setup(labels, encode)
        self.weight.data = self.weight.data[..., : self.counts.shape[1]].clone()
        self.bias.data = self.counts.clamp(min=1).log()

    def remap(self, saved: Self, label_map: LabelMap, labels: Labels) -> None:
        """Each set starts from the saved ones that agree with it best, in the subset that shares the most labels."""
        old_label = torch.full((self.labels,), -1).index_put((label_map.new,), label_map.old)
        for subset, members in enumerate(self.members):
            matches = old_label[members][:, None] == saved.members[:, None]
            source = matches.sum(dim=(1, 2)).argmax()
            agreement = (2 * self.sets[subset] - 1) @ matches[source].float() @ (2 * saved.sets[source] - 1).T
            agreement = agreement.masked_fill(saved.counts[source] == 0, -torch.inf)
            shares = F.normalize((agreement == agreement.amax(dim=1, keepdim=True)) * saved.counts[source], p=1)
            self.weight[subset] = saved.weight[source] @ shares.T
            self.bias[subset] += shares @ (saved.bias[source] - saved.counts[source].clamp(min=1).log())

    def set_logits(self, encoding: Encoding) -> Tensor:
        return encoding.pooled @ self.weight + self.bias[:, None]


class Crf(SetHead):
    """CML: Ghamrawi and McCallum, "Collective Multi-Label Classification" (CIKM 2005), with supported inference.

    P(y | x) is proportional to exp(sum_j y_j z_j + sum_{j<k} T_jk y_j y_k) over the sets seen in training. The paper's
    four weights for a pair come to the same as this one and the biases.
    """

    constants = {"link_gain": LABEL_TO_LABEL_GAIN}
    label_axes = {"weight": (0,), "bias": (0,), "pairs": (0, 1)}

    def __init__(self, width: int, labels: int, max_sets: int = 2000) -> None:
        super().__init__(width, labels, torch.arange(labels)[None], max_sets)
        self.weight, self.bias = uniform(labels, width, fan_in=width), nn.Parameter(torch.zeros(labels))
        self.pairs = nn.Parameter(torch.zeros(labels, labels))

    def setup(self, labels: Labels, encode: Encode) -> None:
        super().setup(labels, encode)
        self.bias.data.copy_(torch.from_numpy(labels.priors()).logit())

    def remap(self, saved: Self, label_map: LabelMap, labels: Labels) -> None:
        super().remap(saved, label_map, labels)
        self.pairs.copy_((self.pairs + self.pairs.T).triu(1))  # A pair's two labels may have changed order.

    def set_logits(self, encoding: Encoding) -> Tensor:
        sets = self.sets[0]
        together = self.constants["link_gain"] * (sets @ self.pairs.triu(1) * sets).sum(dim=1)
        return (F.linear(encoding.pooled, self.weight, self.bias) @ sets.T + together)[None]
