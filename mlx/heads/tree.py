"""A label tree on any encoder."""

import math
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional as F

from mlx.base.errors import require
from mlx.base.label_map import LabelMap
from mlx.datasets import Labels
from mlx.encoders import Encoding
from mlx.heads.base import Encode, Head
from mlx.heads.tree_levels import Level, NodeTargets
from mlx.losses import CellLoss, Targets
from mlx.losses.bce import Bce

_MOST_ROOT_HALVINGS, _HALVINGS_A_LEVEL = 10, 5
_NO_LABEL = -1e4  # The log-probability of a slot that fills up a cluster.


class LabelTree(Head):
    """Scores clusters of labels, and then only what lies in the best ones. A label's probability is its path's.

    Jiang et al., "LightXML" (AAAI 2021): a row trains the children of its true clusters and of its best-scoring ones,
    which are the negatives that a search would meet. Departures: past 1,024 clusters the tree has further levels, and
    a cluster's negative counts by the share of its labels that are known.

    Args:
        leaf_size: The most labels in a cluster.
        beam: The best-scoring clusters that are opened at each depth. Without a shortlist, predictions open all.
    """

    takes_loss = CellLoss
    finds_highest = True
    levels: Any
    slots: Tensor  # The label of each child of the last level, or -1.
    slot_of_label: Tensor

    def __init__(self, width: int, labels: int, loss: CellLoss | None = None, leaf_size: int = 32, beam: int = 8):
        super().__init__(width, labels)
        self.criterion, self.beam = loss or Bce(), beam
        require(leaf_size > 1 and beam > 0, "head.leaf_size must be at least 2, and head.beam at least 1")
        require(self.criterion.treats_labels_alike, "head=tree needs a loss that treats all labels alike, such as bce")
        self.halvings = max(0, math.ceil(math.log2(labels / leaf_size)))
        inner = max(0, math.ceil((self.halvings - _MOST_ROOT_HALVINGS) / _HALVINGS_A_LEVEL))
        arities = [2 ** (self.halvings - inner * _HALVINGS_A_LEVEL)] if self.halvings else []
        arities += [2**_HALVINGS_A_LEVEL] * inner + [math.ceil(labels / 2**self.halvings)]
        self.levels = nn.ModuleList(Level(math.prod(arities[:i]), arity, width) for i, arity in enumerate(arities))
        self.floats_per_row = arities[0] + beam * width * sum(arities[1:])
        self.register_buffer("slots", torch.zeros(math.prod(arities), dtype=torch.long))
        self.register_buffer("slot_of_label", torch.arange(labels))
        self._features: sparse.csr_array | None = None

    def setup_features(self, features: sparse.csr_array, rows: np.ndarray) -> None:
        self._features = features[rows]  # They cluster the labels better than an untrained layer's output does.

    @torch.no_grad()
    def setup(self, labels: Labels, encode: Encode) -> None:
        from mlx.datasets.labels.clusters import label_slots  # Predicting should not wait for Numba.

        self.criterion.setup(labels)
        features, self._features = self._features, None
        slots = np.arange(self.labels)
        if self.halvings:
            slots = label_slots(labels, encode().numpy() if features is None else features, self.halvings, 0).ravel()
        self.slots.copy_(torch.from_numpy(slots))
        self.slot_of_label.copy_(torch.from_numpy(np.argsort(slots)[-self.labels :]))
        priors = torch.from_numpy(np.where(slots >= 0, labels.priors()[slots], 0))
        for level in reversed(self.levels):
            children = priors.view(level.bias.shape)
            priors = 1 - (1 - children).prod(dim=1)
            given_parent = children if level is self.levels[0] else children / priors[:, None]
            level.bias.copy_(given_parent.logit(1e-6).clamp(max=3))

    def remap(self, saved: Self, label_map: LabelMap, labels: Labels) -> None:
        """With the same labels, take over the whole tree. Otherwise keep the new clusters, and copy labels' weights."""
        if self.has_same_labels(saved, label_map) and saved.halvings == self.halvings:
            super().remap(saved, label_map, labels)
            self.slots, self.slot_of_label = saved.slots.clone(), saved.slot_of_label.clone()
            return
        for weight, saved_weight in zip(self.levels[-1].parameters(), saved.levels[-1].parameters(), strict=True):
            by_slot = saved_weight.view(len(saved.slots), -1)[saved.slot_of_label[label_map.old]]
            weight.view(len(self.slots), -1)[self.slot_of_label[label_map.new]] = by_slot

    def use_sparse_gradients(self) -> list[nn.Parameter]:
        for level in self.levels[1:]:
            level.is_sparse = True
        return list(self.levels[1:].parameters())

    def forward(self, encoding: Encoding) -> Tensor:
        paths = torch.zeros_like(encoding.pooled[:, :1])
        for level in self.levels:
            paths = (paths[..., None] + _log_sigmoid(level.of_all(encoding.pooled))).flatten(1)
        return _log_odds(paths.index_select(1, self.slot_of_label))

    def highest(self, encoding: Encoding, size: int) -> tuple[Tensor, Tensor]:
        beam = max(self.beam, math.ceil(size / (self.labels >> self.halvings)))  # Enough clusters to fill the list.
        paths = torch.zeros_like(encoding.pooled[:, :1])
        nodes = paths.long()
        for level in self.levels:
            best = size if level is self.levels[-1] else beam
            paths, nodes = self._best_children(level, paths, nodes, level(encoding.pooled, nodes), best)
        return _log_odds(paths), self.slots[nodes]

    def _best_children(
        self, level: Level, paths: Tensor, nodes: Tensor, logits: Tensor, count: int
    ) -> tuple[Tensor, Tensor]:
        """Return the log-probabilities and the numbers of the best children of `nodes`, each [batch, count]."""
        paths, children = (paths[..., None] + _log_sigmoid(logits)).flatten(1), level.children_of(nodes).flatten(1)
        if level is self.levels[-1]:
            paths = paths.masked_fill(self.slots[children] < 0, _NO_LABEL)
        paths, best = paths.topk(min(count, paths.shape[1]))
        return paths, children.gather(1, best)

    def loss(self, encoding: Encoding, targets: Targets) -> dict[str, Tensor]:
        pooled, truth = encoding.pooled, NodeTargets(targets, self.slot_of_label, len(self.slots))
        paths = torch.zeros_like(pooled[:, :1])
        nodes, rows, costs = paths.long(), torch.arange(len(pooled), device=pooled.device), []
        for level in self.levels:
            logits = level(pooled, nodes)
            costs.append(self._costs(level, logits, rows, nodes, truth).sum())
            if level is not self.levels[0]:
                true_rows, true_nodes, is_first = truth.nodes(len(level.bias))
                is_missed = is_first & (nodes[true_rows] != true_nodes).all(dim=1)
                of_true = self._costs(level, level(pooled[true_rows], true_nodes), true_rows, true_nodes, truth)
                costs[-1] = costs[-1] + (of_true * is_missed).sum()
            if level is not self.levels[-1]:
                paths, nodes = self._best_children(level, paths, nodes, logits.detach(), self.beam)
        *of_clusters, of_labels = (cost / (len(pooled) * self.labels) for cost in costs)
        return {"labels": of_labels} | ({"clusters": torch.stack(of_clusters).sum()} if of_clusters else {})

    def _costs(self, level: Level, logits: Tensor, rows: Tensor, nodes: Tensor, truth: NodeTargets) -> Tensor:
        """Return for each of `rows` the summed cost of the children of its `nodes` [rows, opened]."""
        values, known = truth.of_children(rows, nodes, level)
        if level is self.levels[-1]:
            known = known * (self.slots[level.children_of(nodes)] >= 0)
        return (self.criterion.cells(logits, values) * known).sum(dim=(1, 2))


def _log_sigmoid(logits: Tensor) -> Tensor:
    return -F.softplus(-logits)  # ONNX would take the logarithm of a sigmoid, which reaches 0.


def _log_odds(log_probabilities: Tensor) -> Tensor:
    """Return log-odds. The small margin keeps them finite at a probability of 1, and the same in every runtime."""
    return log_probabilities - (1.0001 - log_probabilities.exp()).log()
