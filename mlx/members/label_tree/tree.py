"""A fitted label tree as arrays, and beam search down it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mlx.members.shortlists import highest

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
        for name, own in {"keys": keys, "starts": starts, "child": child, "weight": weight, "bias": bias}.items():
            self.register_buffer(name, own)

    def forward(self, batch: Mapping[str, Tensor], width: int, nodes: Tensor) -> Tensor:
        """Return the margins of the children of each row's `nodes` [batch, beam], as [batch, beam, children]."""
        sums = (
            self._of_all(batch["features"], nodes) if torch.compiler.is_exporting() else self._of(batch, width, nodes)
        )
        return sums + self.bias[nodes]

    def _of(self, batch: Mapping[str, Tensor], width: int, nodes: Tensor) -> Tensor:
        from mlx.members.label_tree.margins import HALVES, add_margins  # Other models should not wait for Numba.

        inputs = tuple(batch[name].numpy() for name in ("offsets", "columns", "values"))
        layer = (self.keys.numpy(), self.starts.numpy(), self.child.numpy(), self.weight.numpy().view(np.uint16))
        margins = np.zeros((*nodes.shape, self.bias.shape[1]), np.float32)
        by_node = np.argsort(nodes.numpy(), axis=None)  # A node's weights then stay in the cache.
        add_margins(inputs, layer, HALVES, width, nodes.numpy(), by_node, margins)  # type: ignore[arg-type]
        return torch.from_numpy(margins)

    def _of_all(self, features: Tensor, nodes: Tensor) -> Tensor:
        """ONNX cannot search, so its graph goes through all the weights."""
        (count, arity), rows = self.bias.shape, features.shape[0]
        opens_key = torch.zeros_like(self.child, dtype=torch.long).scatter(0, self.starts[:-1], 1)
        keys = self.keys[opens_key.cumsum(0) - 1]
        targets = (keys // features.shape[1] * arity + self.child).expand(rows, -1)
        terms = features.index_select(1, keys % features.shape[1]) * self.weight.float()
        sums = features.new_zeros(rows, count * arity).scatter_add(1, targets, terms).view(rows, count, arity)
        return sums.gather(1, nodes[..., None].expand(-1, -1, arity))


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


def _root(batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    rows = batch["features"].shape[0] if "features" in batch else len(batch["offsets"]) - 1
    return torch.zeros(rows, 1), torch.zeros(rows, 1, dtype=torch.long)
