"""One depth of `head=tree`: the layers of its nodes, and the targets of their children."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mlx.base.hardware import to_device
from mlx.losses import Targets

_FLOATS_IN_CACHE = 1 << 18


class Level(nn.Module):
    """A linear layer for each node of one depth. A node's weights are one row, so a gradient can be sparse."""

    def __init__(self, nodes: int, arity: int, width: int) -> None:
        super().__init__()
        self.arity, self.is_sparse = arity, False
        self.weight = nn.Parameter(torch.empty(nodes, arity * width).uniform_(-1, 1) * 0.1 * width**-0.5)
        self.bias = nn.Parameter(torch.zeros(nodes, arity))

    def of_all(self, pooled: Tensor) -> Tensor:
        """[batch, width] -> the logits of every node's children, [batch, nodes, arity]."""
        return F.linear(pooled, self.weight.view(-1, pooled.shape[1]), self.bias.view(-1)).unflatten(1, self.bias.shape)

    def forward(self, pooled: Tensor, nodes: Tensor) -> Tensor:
        """Return the logits of the children of each row's `nodes` [batch, opened], as [batch, opened, arity]."""
        if len(self.weight) == 1:
            return self.of_all(pooled)
        bias = F.embedding(nodes, self.bias, sparse=self.is_sparse)
        if self.is_sparse and self.weight.is_cpu and len(nodes) and not torch.compiler.is_exporting():
            return _ProductsOnCpu.apply(pooled, self.weight, nodes).view_as(bias) + bias
        return _products(pooled, F.embedding(nodes, self.weight, sparse=self.is_sparse)).view_as(bias) + bias

    def children_of(self, nodes: Tensor) -> Tensor:
        return nodes[..., None] * self.arity + torch.arange(self.arity, device=nodes.device)


def _products(pooled: Tensor, weights: Tensor) -> Tensor:
    """[batch, width] and [batch, opened, arity * width] -> [batch, opened * arity]."""
    width = pooled.shape[1]
    by_child = weights.unflatten(2, (weights.shape[2] // width, width)).flatten(1, 2)
    return (pooled[:, None] @ by_child.mT)[:, 0]


class _ProductsOnCpu(torch.autograd.Function):
    """`_products` with a sparse gradient, without a copy of the weights for each row, which would leave the cache."""

    @staticmethod
    def forward(context: Any, pooled: Tensor, weight: Tensor, nodes: Tensor) -> Tensor:
        context.save_for_backward(pooled, weight, nodes)
        rows = max(1, _FLOATS_IN_CACHE // (nodes.shape[1] * weight.shape[1]))
        parts = zip(pooled.split(rows), nodes.split(rows), strict=True)
        return torch.cat([_products(vectors, F.embedding(opened, weight)) for vectors, opened in parts])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        pooled, weight, nodes = context.saved_tensors
        width, children = pooled.shape[1], torch.arange(weight.shape[1] // pooled.shape[1])
        opened = (nodes[..., None] * len(children) + children).flatten(1)
        of_pooled = F.embedding_bag(opened, weight.view(-1, width), mode="sum", per_sample_weights=gradient)
        # For each child and each node that was opened, a bag of the rows that opened it.
        in_order, order = nodes.flatten().sort(stable=True)
        used, counts = in_order.unique_consecutive(return_counts=True)
        starts = (children[:, None] * len(order) + counts.cumsum(0) - counts).flatten()
        rows, factors = (order // nodes.shape[1]).repeat(len(children)), gradient.reshape(-1, len(children))[order].T
        sums = F.embedding_bag(rows, pooled, starts, mode="sum", per_sample_weights=factors.flatten())
        values = sums.view(len(children), len(used), width).transpose(0, 1).flatten(1)
        of_weight = torch.sparse_coo_tensor(used[None], values, weight.shape, check_invariants=False, is_coalesced=True)
        return of_pooled, of_weight, None


class NodeTargets:
    """A batch's positive and unknown cells as sorted keys, row * slots + slot. A node's labels are a range of keys."""

    def __init__(self, targets: Targets, slot_of_label: Tensor, slots: int) -> None:
        (row, label, weight), host_weight = targets.cells, targets.host.cells[2]
        keys, self.slots = row * slots + slot_of_label[label], slots
        positive, unknown = (
            to_device(mask.nonzero()[:, 0], keys.device) for mask in (host_weight > 0, host_weight.isnan())
        )
        (self.positive, order), self.unknown = keys[positive].sort(), keys[unknown].sort().values
        self.weights = F.pad(weight[positive][order], (0, 1))

    def nodes(self, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return each positive's row, its node [positives, 1] among `count`, and whether that pair is a new one."""
        pairs = self.positive // (self.slots // count)
        return pairs // count, pairs[:, None] % count, pairs != F.pad(pairs, (1, 0), value=-1)[:-1]

    def of_children(self, rows: Tensor, nodes: Tensor, level: Level) -> tuple[Tensor, Tensor]:
        """Return the targets of the children of each row's `nodes`, and how much each counts, [rows, opened, arity]."""
        span = self.slots // level.bias.numel()
        if len(level.bias) == 1:  # The root has all rows and many children, for which counting beats searching.
            blank = self.weights.new_zeros(len(rows) * level.arity)
            weights = blank.index_add(0, self.positive // span, self.weights[:-1]).view(len(rows), 1, -1)
            unknown = blank.index_add(0, self.unknown // span, blank.new_ones(len(self.unknown))).view_as(weights)
        else:
            children = nodes[..., None] * level.arity + torch.arange(level.arity + 1, device=nodes.device)
            edges = rows[:, None, None] * self.slots + children * span
            firsts, unknown = torch.searchsorted(self.positive, edges), torch.searchsorted(self.unknown, edges).diff()
            weights = (firsts.diff() > 0) * self.weights[firsts[..., :-1]]
        return weights if span == 1 else weights.sign(), torch.where(weights > 0, 1.0, 1 - unknown / span)
