"""The label tree member, whose time grows far more slowly than the number of labels."""

import logging
from collections.abc import Callable
from functools import partial
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from mlx.base.errors import require
from mlx.calibration import HeldOut, shortlists
from mlx.datasets import Labels
from mlx.datasets.labels.hierarchy import Hierarchy
from mlx.encoders import Batch, Encoder
from mlx.encoders.base import under_prefix
from mlx.members.architecture import Architecture
from mlx.members.base import Job
from mlx.members.label_tree.inheriting import inherited
from mlx.members.label_tree.tree import Layer, Tree
from mlx.members.neural.network import fold_mean
from mlx.members.scorer import Outputs
from mlx.members.vectors import VectorMember, buffer_shapes, name_vectors, row_weights, without_blank_labels

log = logging.getLogger(__name__)


def _has_one_sparse_input(job: Job) -> bool:
    matrices = job.folds.inputs.matrices()
    return list(matrices) == [""] and sparse.issparse(matrices[""]) and not job.encoder.has_instances


def _start(job: Job) -> Callable[[int, sparse.csr_array, Labels], Tree | None]:
    """Return what gives the saved tree that a tree starts from, by its number and its rows, if the run has one."""
    previous = job.previous
    if not previous or not isinstance(saved := previous.member, LabelTreeMember):
        return lambda *_: None
    if previous.knows_held_out_rows or not len(previous.labels.old):
        reason = "has seen many of these rows" if previous.knows_held_out_rows else "has none of these labels"
        log.warning(f"the label tree is grown anew: the init model {reason}")
        return lambda *_: None
    return lambda number, *rows: inherited(saved.forest[number % saved.trees], saved.widths[""], previous.labels, *rows)


class LabelTreeMember(VectorMember):
    """Prabhu et al., "Parabel" (WWW 2018): labels are clustered by their mean features, with an SVM at each node.

    Departures: a node has up to 16 children, a path's probability is a product of sigmoids in which the clusters'
    count for less than the label's own, and each description is one more training row of its label. The saved trees
    are grown on all the training rows, apart from the folds' own.

    Args:
        trees: The number of trees, which differ in their clusters.
        leaf_size: The most labels in a leaf.
        beam: The nodes that a prediction follows at each depth. Without a shortlist it follows all.
        cost: The C of each SVM.
        least_weight: Smaller weights are dropped.
        passes: The solver's passes over each node's rows.
    """

    constants = {"sharpness": 5.0, "cluster_weight": 0.7, "least_log_probability": -30.0, "certainty": 1.001}
    can_shortlist, learns_held_out_rows = True, True
    forest: Any

    def __init__(
        self,
        trees: int = 1,
        leaf_size: int = 128,
        beam: int = 20,
        cost: float = 1.0,
        least_weight: float = 0.1,
        passes: int = 3,
    ) -> None:
        super().__init__()
        is_valid = min(trees, beam, cost, passes) > 0 and least_weight >= 0 and 2 <= leaf_size <= 10_000
        require(
            is_valid, "a label tree's trees, beam, cost and passes must be positive, and its leaf_size from 2 to 10,000"
        )
        self.trees, self.beam, self.growth = trees, beam, (leaf_size, cost, least_weight, passes)

    @property
    def batch_rows(self) -> int:
        return 256

    def obstacle(self, job: Job) -> str | None:
        return None if _has_one_sparse_input(job) else "it needs one sparse input, such as TF-IDF"

    def fit(self, job: Job) -> HeldOut:
        folds, inputs = job.folds, self.blocks(job)[""]
        self.widths, self.labels = {"": inputs.shape[1]}, len(folds.labels.names)
        labels, weights, extra = folds.labels, row_weights(job), np.empty(0, int)
        if labels.space.descriptions and "" in (vectors := name_vectors(job)):
            described = labels.space.positions(labels.space.descriptions)
            if job.shortlist:  # One description would otherwise be all that a label without rows is told apart by.
                labels = without_blank_labels(labels)
            hierarchy = Hierarchy.of(labels.space)
            with_ancestors = hierarchy.ancestors if hierarchy else sparse.eye_array(self.labels, format="csr")
            inputs, labels = (
                sparse.vstack([inputs, vectors[""][described]], "csr"),
                Labels.joined([labels, Labels(labels.names, with_ancestors[described].astype(np.float32))]),
            )
            extra, weights = (
                len(weights) + np.arange(len(described)),
                np.append(weights, np.ones(len(described), np.float32)),
            )
            self.uses_descriptions = True

        start = _start(job)

        def forest(rows: np.ndarray) -> nn.ModuleList:
            from mlx.members.label_tree.growing import Growth, grow  # Other runs should not wait for Numba.

            rows, progress = np.append(rows, extra), partial(job.listener.working, "growing the label tree")
            data = inputs[rows], labels[rows]
            grown = partial(grow, *data, weights[rows], Growth(*self.growth))
            return nn.ModuleList(grown(job.seed + tree, progress, start(tree, *data)) for tree in range(self.trees))

        row_sets = [np.arange(len(job.train)), *(folds.training_rows if (job.fold_of_row >= 0).any() else [])]
        forests: Any = list(map(forest, row_sets))
        self.forest, *vars(self)["by_fold"] = forests
        self.shortlist = job.shortlist
        self.beam = max(self.beam, *(tree.leaves_for(job.shortlist or 1) for tree in chain(*forests)))
        held_out = folds.held_out(self)
        self.to(job.device)
        return held_out

    def _apply(self, change: Any, recurse: bool = True) -> Self:
        """The search runs on the CPU, but its device is the blend's, which may follow it."""
        return super()._apply(change, recurse=False)

    def outputs(self, batch: Batch, fold: int | None = None, decode: bool = False) -> Outputs:
        device, on_cpu = next(iter(batch.values())).device, {name: tensor.cpu() for name, tensor in batch.items()}
        forest = self.forest if fold is None else vars(self)["by_fold"][fold]
        slopes = (self.constants["sharpness"], self.constants["cluster_weight"])
        if not self.shortlist:
            paths = fold_mean([tree.of_every_label(on_cpu, self.widths[""], self.labels, *slopes) for tree in forest])
            return Outputs(self._log_odds(paths).to(device), [])
        sizes = (self.widths[""], self.beam, self.shortlist)
        paths, columns = shortlists.blended([tree(on_cpu, *sizes, *slopes) for tree in forest])
        return Outputs(self._log_odds(paths).to(device), [], columns.to(device))

    def _log_odds(self, log_probabilities: Tensor) -> Tensor:
        clamped = log_probabilities.clamp(min=self.constants["least_log_probability"])
        return clamped - (self.constants["certainty"] - clamped.exp()).log()

    def forward(self, batch: Batch, fold: int | None = None) -> Tensor:
        return self.outputs(batch, fold).scores

    def compact(self) -> None:
        vars(self).pop("by_fold", None)

    def save(self, folder: Path) -> dict[str, Any]:
        shape = {"widths": self.widths, "labels": self.labels, "shortlist": self.shortlist, "beam": self.beam}
        return shape | {"depth": len(self.forest[0].layers), "buffers": buffer_shapes(self)}

    def restore(self, state: dict[str, Any], folder: Path, architecture: Architecture, encoder: Encoder) -> Self:
        self.widths, self.labels, self.shortlist, self.beam = itemgetter("widths", "labels", "shortlist", "beam")(state)
        empty = {
            name: torch.empty(shape, dtype=getattr(torch, kind)) for name, (kind, shape) in state["buffers"].items()
        }

        def tree(prefix: str) -> Tree:
            layers = [Layer(**under_prefix(empty, f"{prefix}layers.{depth}.")) for depth in range(state["depth"])]
            return Tree(layers, empty[f"{prefix}slots"])

        self.forest = nn.ModuleList(tree(f"forest.{number}.") for number in range(self.trees))
        return self
