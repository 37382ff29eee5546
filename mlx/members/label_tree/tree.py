"""A fitted label tree as arrays, and beam search down it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mlx.calibration.shortlists import highest

UNTRAINED_BIAS = -1.0  # A typical bias for a rare label.
_NO_LABEL = -1e4  # The log-probability of a slot that fills up a leaf.


class Layer(nn.Module):
    """The linear classifiers of one depth's nodes, which all have the same number of children.

    Args:
        keys: Sorted; node * columns + column, for each column that one of a node's children has a weight on.
        starts: [keys + 1], where each key's entries lie in the next two.
        child, weight: [entries].
        bias: [nodes, children].
    """

    keys: Tensor
    starts: Tensor
    child: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, keys: Tensor, starts: Tensor, child: Tensor, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        for name, tensor in {"keys": keys, "starts": starts, "child": child, "weight": weight, "bias": bias}.items():
            self.register_buffer(name, tensor)

    def forward(self, batch: Mapping[str, Tensor], width: int, nodes: Tensor) -> Tensor:
        """Return the margins of the children of each row's `nodes` [batch, beam], as [batch, beam, children]."""
        is_traced = torch.compiler.is_exporting()
        sums = self._traced(batch["features"], nodes) if is_traced else self._compiled(batch, width, nodes)
        return sums + self.bias[nodes]

    def _compiled(self, batch: Mapping[str, Tensor], width: int, nodes: Tensor) -> Tensor:
        from mlx.members.label_tree.margins import HALVES, add_margins  # Other models should not wait for Numba.

        inputs = tuple(batch[name].numpy() for name in ("offsets", "columns", "values"))
        layer = (self.keys.numpy(), self.starts.numpy(), self.child.numpy(), self.weight.numpy().view(np.uint16))
        margins = np.zeros((*nodes.shape, self.bias.shape[1]), np.float32)
        by_node = np.argsort(nodes.numpy(), axis=None)  # A node's weights then stay in the cache.
        add_margins(inputs, layer, HALVES, width, nodes.numpy(), by_node, margins)  # type: ignore[arg-type]
        return torch.from_numpy(margins)

    def _traced(self, features: Tensor, nodes: Tensor) -> Tensor:
        """The same from dense features, in operations that ONNX has."""
        (beam, arity), sums = (nodes.shape[1], self.bias.shape[1]), torch.zeros_like(self.bias[nodes])
        if not len(self.keys):
            return sums
        rows, columns = features.nonzero().unbind(1)
        torch._check(rows.shape[0] < 2**31)  # The tracer's own bounds on what follows would overflow.
        wanted = nodes[rows] * features.shape[1] + columns[:, None]  # [cells, beam]
        found = _last_at_most(self.keys, wanted)
        firsts = self.starts[found]
        counts = (self.starts[found + 1] - firsts) * (self.keys[found] == wanted)
        cell, place, offset = (torch.arange(arity) < counts[..., None]).nonzero().unbind(1)
        entries = firsts[cell, place] + offset
        terms = features[rows, columns][cell] * self.weight[entries].float()
        targets = (rows[cell] * beam + place) * arity + self.child[entries].long()
        return sums.flatten().scatter_add(0, targets, terms).view_as(sums)


class Tree(nn.Module):
    """Node i's children are the next layer's from i * children on. `slots` has the label of each last one, or -1."""

    slots: Tensor
    layers: Any

    def __init__(self, layers: list[Layer], slots: Tensor) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.register_buffer("slots", slots)

    def forward(
        self, batch: Mapping[str, Tensor], width: int, beam: int, listed: int, sharpness: float, cluster_weight: float
    ) -> tuple[Tensor, Tensor]:
        """Return each row's `listed` best log-probabilities, which are sums along paths, and their labels."""
        paths, nodes = _root(batch)
        for layer in self.layers:
            paths, nodes = self._children(layer, layer(batch, width, nodes), paths, nodes, sharpness, cluster_weight)
            if is_last := layer is self.layers[-1]:
                paths = paths.masked_fill(self.slots[nodes] < 0, _NO_LABEL)
            paths, nodes = highest(paths, nodes, listed if is_last else beam)
        return paths, self.slots[nodes]

    def leaves_for(self, listed: int) -> int:
        """Return a number of leaves that hold `listed` labels, whichever they are."""
        sizes = (self.slots >= 0).view_as(self.layers[-1].bias).sum(dim=1)
        return int(torch.searchsorted(sizes.sort().values.cumsum(0), listed)) + 1

    def of_every_label(self, batch: Mapping[str, Tensor], width: int, labels: int, *slopes: float) -> Tensor:
        """Return the log-probabilities [batch, labels] of a search that follows every node."""
        paths, nodes = _root(batch)
        for layer in self.layers:
            paths, nodes = self._children(layer, layer(batch, width, nodes), paths, nodes, *slopes)
        return paths.index_select(1, self.slots.topk(labels).indices.flip(0))

    def _children(
        self, layer: Layer, margins: Tensor, paths: Tensor, nodes: Tensor, sharpness: float, cluster_weight: float
    ) -> tuple[Tensor, Tensor]:
        """Return the log-probabilities and the numbers of the children of `nodes`, each [batch, children]."""
        arity, weight = layer.bias.shape[1], 1 if layer is self.layers[-1] else cluster_weight
        paths = paths[..., None] - weight * F.softplus(-sharpness * margins)
        return paths.flatten(1), (nodes[..., None] * arity + torch.arange(arity)).flatten(1)


def _last_at_most(keys: Tensor, wanted: Tensor, ways: int = 16) -> Tensor:
    """Return the places of the last sorted `keys` that do not exceed `wanted`, or 0. ONNX has no such search."""
    found, last, stride = torch.zeros_like(wanted), len(keys) - 1, len(keys)
    while stride > 1:
        stride = -(-stride // ways)
        probes = (found[..., None] + torch.arange(stride, stride * ways, stride)).clamp(max=last)
        found = (found + stride * (keys[probes] <= wanted[..., None]).sum(-1)).clamp(max=last)
    return found


def _root(batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    rows = batch["features"].shape[0] if "features" in batch else len(batch["offsets"]) - 1
    return torch.zeros(rows, 1), torch.zeros(rows, 1, dtype=torch.long)
