"""The label tree member, whose time grows far more slowly than the number of labels."""

from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from mlx.architecture import Architecture
from mlx.calibration import HeldOut
from mlx.datasets import Labels
from mlx.encoders import Batch, Encoder
from mlx.encoders.base import under_prefix
from mlx.errors import require
from mlx.heads.base import has_many_labels
from mlx.members.base import Job
from mlx.members.label_tree.tree import Layer, Tree
from mlx.members.neural import network
from mlx.members.scorer import Outputs, mean_of_shortlists
from mlx.members.vectors import VectorMember, buffer_shapes, name_vectors, row_weights

_LEAST_LOG_PROBABILITY = -30.0


class LabelTreeMember(VectorMember):
    """Prabhu et al., "Parabel" (WWW 2018): labels are clustered by their mean features, with an SVM at each node.

    Departures: a node has up to 16 children, a path's probability is a product of sigmoids, and each description is one
    more training row of its label. The saved trees are grown on all the training rows, apart from the folds' own.

    Args:
        trees: The number of trees, which differ in their clusters.
        leaf_size: The most labels in a leaf.
        beam: The nodes that a prediction follows at each depth.
        cost: The C of each SVM.
        least_weight: Smaller weights are dropped.
    """

    constants = {"sharpness": 5.0}
    forest: Any

    def __init__(
        self, trees: int = 1, leaf_size: int = 128, beam: int = 10, cost: float = 1.0, least_weight: float = 0.1
    ) -> None:
        super().__init__()
        is_valid = min(trees, beam, cost) > 0 and least_weight >= 0 and 2 <= leaf_size <= 10_000
        require(is_valid, "a label tree's trees, beam and cost must be positive, and its leaf_size from 2 to 10,000")
        self.trees, self.beam, self.growth = trees, beam, (leaf_size, cost, least_weight)

    @property
    def batch_rows(self) -> int:
        return 256

    def obstacle(self, job: Job) -> str | None:
        is_sparse = list(job.folds.inputs.matrices()) == [""] and sparse.issparse(self.blocks(job)[""])
        return None if is_sparse and not job.encoder.has_instances else "it needs one sparse input, such as TF-IDF"

    def fit(self, job: Job) -> HeldOut:
        folds, inputs = job.folds, self.blocks(job)[""]
        self.widths, self.labels = {"": inputs.shape[1]}, len(folds.labels.names)
        labels, weights, extra = folds.labels, row_weights(job), np.empty(0, int)
        if labels.space.descriptions and "" in (vectors := name_vectors(job)):
            described = labels.space.positions(labels.space.descriptions)
            identity = sparse.eye_array(self.labels, dtype=np.float32, format="csr")[described]
            inputs, labels = (
                sparse.vstack([inputs, vectors[""][described]], "csr"),
                Labels.joined([labels, Labels(labels.names, identity)]),
            )
            extra, weights = (
                len(weights) + np.arange(len(described)),
                np.append(weights, np.ones(len(described), np.float32)),
            )
            self.uses_descriptions = True

        def forest(rows: np.ndarray) -> nn.ModuleList:
            from mlx.members.label_tree.growing import Growth, grow  # Predicting should not wait for Numba.

            rows, progress = np.append(rows, extra), partial(job.monitor.working, "growing the label tree")
            problem = (inputs[rows], labels[rows], weights[rows], Growth(*self.growth))
            return nn.ModuleList(grow(*problem, job.seed + own, progress) for own in range(self.trees))

        self.forest = forest(np.arange(len(job.train)))
        vars(self)["by_fold"] = [forest(rows) for rows in folds.training_rows] if (job.fold_of_row >= 0).any() else []
        self.shortlist = self._listed() if has_many_labels(self.labels) else None
        return folds.held_out(self)

    def _listed(self) -> int:
        """No more than the leaves of a beam are sure to hold."""
        slots = self.forest[0].slots.view(-1, self.forest[0].layers[-1].bias.shape[1])
        return min(network.SHORTLIST, int((slots >= 0).sum(dim=1).min()) * min(self.beam, len(slots)))

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        """The search runs on the CPU, wherever the blend does."""
        return self

    def outputs(self, batch: Batch, fold: int | None = None, decode: bool = False) -> Outputs:
        device, own = next(iter(batch.values())).device, {name: tensor.cpu() for name, tensor in batch.items()}
        settings = (self.widths[""], self.beam, self.shortlist or self.labels, self.constants["sharpness"])
        found = [tree(own, *settings) for tree in (self.forest if fold is None else vars(self)["by_fold"][fold])]
        if not self.shortlists:
            return Outputs(_log_odds(network.fold_mean([self._spread(*one) for one in found])).to(device), [])
        paths, columns = mean_of_shortlists(found, [1 / len(found)] * len(found))
        return Outputs(_log_odds(paths).to(device), [], columns.to(device))

    def _spread(self, paths: Tensor, columns: Tensor) -> Tensor:
        """[batch, labels], with the least log-probability for the labels that the search did not reach."""
        everything = paths.new_full((paths.shape[0], self.labels + 1), _LEAST_LOG_PROBABILITY)
        return everything.scatter(1, columns.where(columns >= 0, self.labels), paths)[:, :-1]

    def forward(self, batch: Batch, fold: int | None = None) -> Tensor:
        return self.outputs(batch, fold).scores

    def compact(self) -> None:
        vars(self).pop("by_fold", None)

    def save(self, folder: Path) -> dict[str, Any]:
        shape = {"widths": self.widths, "labels": self.labels, "shortlist": self.shortlist}
        return shape | {"depth": len(self.forest[0].layers), "buffers": buffer_shapes(self)}

    def restore(self, state: dict[str, Any], folder: Path, architecture: Architecture, encoder: Encoder) -> Self:
        self.widths, self.labels, self.shortlist = state["widths"], state["labels"], state["shortlist"]
        empty = {
            name: torch.empty(shape, dtype=getattr(torch, kind)) for name, (kind, shape) in state["buffers"].items()
        }

        def tree(prefix: str) -> Tree:
            layers = [Layer(**under_prefix(empty, f"{prefix}layers.{depth}.")) for depth in range(state["depth"])]
            return Tree(layers, empty[f"{prefix}slots"])

        self.forest = nn.ModuleList(tree(f"forest.{number}.") for number in range(self.trees))
        return self


def _log_odds(log_probabilities: Tensor) -> Tensor:
    own = log_probabilities.clamp(min=_LEAST_LOG_PROBABILITY)
    return own - (1.001 - own.exp()).log()
