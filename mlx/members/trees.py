"""The trees member: extremely randomised trees, which scikit-learn grows and which are kept as arrays."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from mlx.base.distributed import distributed_map, together
from mlx.base.errors import require
from mlx.calibration import HeldOut
from mlx.encoders import Batch, Encoder
from mlx.members.architecture import Architecture
from mlx.members.base import Job
from mlx.members.vectors import VectorMember, buffer_shapes, centred_targets, empty_buffers, row_weights, share_logits

_MOST_ROWS = 20_000  # Each tree is grown on a sample of at most this many.
_MOST_TRIED_COLUMNS = 100
_MOST_LEAF_CELLS = 30_000_000
_MOST_CELLS = 200_000_000  # Rows times labels.
_CELLS_AT_ONCE = 1 << 24
_MOST_TARGETS = 16


class _Tree(NamedTuple):
    """Each is [nodes], except `children` [nodes, 2] and `shares` [leaves, labels]. A leaf is its own child."""

    column: np.ndarray
    threshold: np.ndarray
    children: np.ndarray
    leaf: np.ndarray
    shares: np.ndarray
    depth: int


class TreeMember(VectorMember):
    """Geurts, Ernst and Wehenkel, "Extremely Randomized Trees" (Machine Learning 2006), for all labels at once.

    A leaf holds each label's share among its rows. Past 16 labels, splits are judged on a random projection of them,
    as in Joly, Geurts and Wehenkel (ECML 2014).

    Args:
        trees: The number of trees, which the folds divide among them.
        depth: The most splits from a root to a leaf.
        leaf_rows: The fewest rows in a leaf, of which none is a copy of another. With 1, a leaf can give a row away.
    """

    constants = {"least_share": 0.01}
    roots: Tensor  # [folds, trees of a fold]
    column: Tensor
    threshold: Tensor
    branches: Tensor
    leaf: Tensor
    shares: Tensor

    def __init__(
        self, trees: int = 200, depth: int = 48, inputs: Sequence[str] | None = None, leaf_rows: int = 3
    ) -> None:
        super().__init__(inputs)
        require(min(trees, depth, leaf_rows) > 0, "a trees member's trees, depth and leaf_rows must be positive")
        self.trees, self.depth, self.leaf_rows = trees, depth, leaf_rows

    @property
    def batch_rows(self) -> int:
        cells = max(self.roots.numel() * self.shares.shape[1], sum(self.widths.values()))
        return int(np.clip(_CELLS_AT_ONCE // cells, 1, 1024))

    def obstacle(self, job: Job) -> str | None:
        if len(job.train) * (labels := len(job.train.truth.names)) > _MOST_CELLS:
            return f"{labels:,} labels are too many for {len(job.train):,} rows"
        return super().obstacle(job)

    def fit(self, job: Job) -> HeldOut:
        folds, blocks = job.folds, self.blocks(job)
        self.widths = {prefix: block.shape[1] for prefix, block in blocks.items()}
        self._set_exportability(bool(blocks.keys() - folds.inputs.matrices()))
        parts = list(blocks.values())
        is_sparse = any(map(sparse.issparse, parts))
        inputs = sparse.hstack(list(map(sparse.csr_array, parts)), "csr") if is_sparse else np.hstack(parts)
        targets, priors, each = centred_targets(folds.labels), folds.labels.priors(), -(-self.trees // folds.count)
        weights = row_weights(job)

        def grown(number: int) -> _Tree:
            random = np.random.default_rng([job.seed, number])
            rows = job.origins.one_of_each(random.permutation(folds.training_rows[number // each]))[:_MOST_ROWS]
            tree = self._grow(inputs[rows], targets[rows], weights[rows], random)
            return tree._replace(shares=(tree.shares + priors).clip(0, 1).astype(np.float16))

        trees: list[_Tree] = []
        with together():
            for tree in distributed_map(grown, range(each * folds.count)):
                trees.append(tree)
                job.listener.working("growing trees", len(trees), each * folds.count)
        self._store(trees, folds.count)
        return folds.held_out(self.to(job.device))

    def _grow(self, inputs: Any, targets: np.ndarray, weights: np.ndarray, random: np.random.Generator) -> _Tree:
        from sklearn.tree import ExtraTreeRegressor

        (rows, labels), width, is_sparse = targets.shape, inputs.shape[1], sparse.issparse(inputs)
        if is_sparse and rows * width <= _CELLS_AT_ONCE:  # Then a dense table is split faster.
            inputs = inputs.toarray(order="F")
        elif is_sparse:  # scikit-learn's trees refuse 64-bit indices.
            inputs.indices, inputs.indptr = inputs.indices.astype(np.int32), inputs.indptr.astype(np.int32)
        projected = targets if labels <= _MOST_TARGETS else targets @ random.normal(size=(labels, _MOST_TARGETS))
        model = ExtraTreeRegressor(
            max_depth=self.depth,
            min_samples_leaf=max(self.leaf_rows, rows * labels * self.trees // _MOST_LEAF_CELLS),
            max_features="sqrt" if is_sparse else int(np.clip(0.3 * width, 1, _MOST_TRIED_COLUMNS)),
            random_state=int(random.integers(2**31)),
        ).fit(inputs, projected, weights)
        tree, nodes = model.tree_, np.arange(model.tree_.node_count)
        is_leaf = tree.children_left < 0
        leaf = np.cumsum(is_leaf) - 1
        membership = sparse.csr_array((weights, (leaf[model.apply(inputs)], np.arange(rows))))
        children = np.where(is_leaf, nodes, [tree.children_left, tree.children_right]).T
        # Rounded down, so that a float32 value lies on the side of it where scikit-learn put it.
        threshold = tree.threshold.astype(np.float32)
        threshold = np.where(threshold > tree.threshold, np.nextafter(threshold, -np.inf), threshold)
        shares = membership @ targets / membership.sum(axis=1)[:, None]
        return _Tree(tree.feature.clip(0), threshold, children, leaf.clip(0), shares, tree.max_depth)

    def _store(self, trees: list[_Tree], folds: int) -> None:
        """Put all the trees into the buffers, with one numbering of their nodes and one of their leaves."""
        roots = np.cumsum([0, *(len(tree.column) for tree in trees)])[:-1]
        first_leaves = np.cumsum([0, *(len(tree.shares) for tree in trees)])[:-1]
        every_leaf = np.concatenate([tree.shares for tree in trees])
        as_bytes = every_leaf.view(f"V{every_leaf[0].nbytes}").ravel()
        _, distinct, place = np.unique(as_bytes, return_index=True, return_inverse=True)  # Most leaves are pure.
        leaves = np.concatenate([tree.leaf + first for tree, first in zip(trees, first_leaves, strict=True)])
        indices = {
            "roots": roots.reshape(folds, -1),
            "column": np.concatenate([tree.column for tree in trees]),
            "branches": np.concatenate([tree.children + root for tree, root in zip(trees, roots, strict=True)]).ravel(),
            "leaf": place[leaves],
        }
        for name, array in indices.items():
            self.register_buffer(name, torch.from_numpy(array).int())
        self.register_buffer("threshold", torch.from_numpy(np.concatenate([tree.threshold for tree in trees])))
        self.register_buffer("shares", torch.from_numpy(every_leaf[distinct]))
        self.steps = int(max(tree.depth for tree in trees))

    def _set_exportability(self, takes_embeddings: bool) -> None:
        reason = "another runtime rounds a frozen encoder's output differently, which sends rows down other branches"
        self.unexportable = reason if takes_embeddings else None

    def forward(self, batch: Batch, fold: int | None = None) -> Tensor:
        columns = torch.cat(self.dense_blocks(batch), dim=1)
        nodes = (self.roots.flatten() if fold is None else self.roots[fold]).long().expand(columns.shape[0], -1)
        for _ in range(self.steps):
            goes_right = columns.gather(1, self.column[nodes].long()) > self.threshold[nodes]
            nodes = self.branches[2 * nodes + goes_right].long()
        return share_logits(self.shares[self.leaf[nodes].long()].float().mean(dim=1), self.constants["least_share"])

    def save(self, folder: Path) -> dict[str, Any]:
        shape = {"widths": self.widths, "steps": self.steps, "buffers": buffer_shapes(self)}
        return shape | {"takes_embeddings": bool(self.unexportable)}

    def restore(self, state: dict[str, Any], folder: Path, architecture: Architecture, encoder: Encoder) -> Self:
        self.widths, self.steps = state["widths"], state["steps"]
        self._set_exportability(state["takes_embeddings"])
        empty_buffers(self, state["buffers"])
        return self
