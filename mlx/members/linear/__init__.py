"""A linear SVM on sparse inputs, which `encoder.skip_path` switches on and off.

Trained by Adam along with the network, a linear path from the features overfits the rare ones and gains nothing. Solved
to its regularised optimum it is what wins on rare labels, and it takes a fraction of the network's time.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional as F

from mlx.base.distributed import distributed_map, together
from mlx.base.errors import require
from mlx.calibration import HeldOut
from mlx.datasets import Inputs
from mlx.encoders import Batch, Encoder
from mlx.encoders.matrices import product
from mlx.members.architecture import Architecture
from mlx.members.base import Evidence, Job
from mlx.members.linear import svm
from mlx.members.vectors import Block, VectorMember, name_vectors

MOST_CELLS = 20_000_000  # Of labels times rows or features; the solver's arrays are dense in both.
NAME_WEIGHT = 2.0


def side_by_side(blocks: list[Block]) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the blocks as one matrix, each scaled to rows of about unit length, and [columns + 1, 1] those scales."""
    matrices = list(map(sparse.csr_array, blocks))
    is_unit = len(blocks) == 1 and sparse.issparse(blocks[0])
    lengths = [1 if is_unit else max(np.sqrt(matrix.power(2).sum() / matrix.shape[0]), 1) for matrix in matrices]
    scales = np.append(np.repeat(np.divide(1, lengths), [matrix.shape[1] for matrix in matrices]), 1)
    scaled = [matrix / length for matrix, length in zip(matrices, lengths, strict=True)]
    return sparse.hstack(scaled, "csr", np.float32), scales.astype(np.float32)[:, None]


def widened(weight: Tensor, old_widths: dict[str, int], widths: dict[str, int]) -> Tensor:
    """Return [columns, labels] weights for blocks that have gained columns, which start without an effect."""
    by_block = dict(zip(old_widths, weight.split(list(old_widths.values())), strict=True)) if old_widths else {}
    blocks = ((by_block.get(prefix, weight[:0]), width) for prefix, width in widths.items())
    return torch.cat([F.pad(block, (0, 0, 0, width - len(block))) for block, width in blocks])


class LinearMember(VectorMember):
    """A squared-hinge SVM for each label and fold. The saved member is the mean of the folds' weights.

    With several inputs it takes those that are matrices side by side, each scaled to rows of about unit length.

    Args:
        cost: The SVM's C; by default the one that suits the encoder.
        name_weight: For TF-IDF, a label's weights are drawn toward this multiple of its name's vector instead of toward
            zero. A label with two or three positives then still knows the words of its name. By default it is 2 if
            the labels have descriptions, and otherwise 0.
    """

    weight: Tensor  # [columns, labels]
    bias: Tensor  # [labels]

    def __init__(
        self, cost: float | None = None, name_weight: float | None = None, inputs: Sequence[str] | None = None
    ) -> None:
        super().__init__(inputs)
        require(cost is None or cost > 0, "a linear member's cost must be positive")
        self.cost, self.name_weight = cost, name_weight

    def obstacle(self, job: Job) -> str | None:
        labels, width = len(job.train.truth.names), sum(block.shape[1] for block in self.blocks(job).values())
        if max(len(job.train), width) * labels > MOST_CELLS:
            return f"{labels:,} labels are too many for {len(job.train):,} rows of {width:,} features"
        return super().obstacle(job)

    def blocks(self, job: Job) -> dict[str, Any]:
        blocks, matrices = super().blocks(job), job.folds.inputs.matrices().keys() & job.encoder.linear_inputs()
        return {prefix: block for prefix, block in blocks.items() if prefix in matrices} or blocks

    def spreads(self, inputs: sparse.csr_array, truth: np.ndarray) -> np.ndarray | None:
        """Return how freely each weight may move, [columns, labels], or None if all are held back alike."""
        return None

    def fit(self, job: Job) -> HeldOut:
        folds, blocks = job.folds, self.blocks(job)
        job.listener.working("fitting SVMs", 0, folds.count)
        inputs, scales = side_by_side(list(blocks.values()))
        widths = {prefix: block.shape[1] for prefix, block in blocks.items()}
        previous = self._previous_weights(job, widths)
        centre = self._name_weights(job, widths) if previous is None else previous / scales
        cost = self.cost or job.encoder.skip_path_cost or 1.0

        def solution(fold: int) -> np.ndarray:
            rows, truth = inputs[folds.training_rows[fold]], folds.training_labels[fold].dense()
            found = svm.solve(rows, truth, cost, centre, folds.training_weights(fold), self.spreads(rows, truth))
            return np.vstack(found)

        solved: list[np.ndarray] = []
        with together():
            for weights in distributed_map(solution, range(folds.count)):
                solved.append(weights)
                job.listener.working("fitting SVMs", len(solved), folds.count)
        by_fold = torch.from_numpy(scales * np.stack(solved))
        self.hold(widths, by_fold.mean(dim=0))
        self.register_buffer("by_fold", by_fold, persistent=False)
        return folds.held_out(self.to(job.device))

    def _name_weights(self, job: Job, widths: dict[str, int]) -> np.ndarray:
        weights, start = svm.untrained(sum(widths.values()), len(job.train.truth.names)), 0
        usual = NAME_WEIGHT if job.train.truth.space.descriptions else 0
        weight = usual if self.name_weight is None else self.name_weight
        names = name_vectors(job) if weight else {}
        for prefix, width in widths.items():
            if sparse.issparse(names.get(prefix)):
                weights[start : start + width] = weight * names[prefix].T.toarray()
            start += width
        return weights

    def hold(self, widths: dict[str, int], weights: Tensor) -> Self:
        self.widths = widths
        self.register_buffer("weight", weights[:-1].clone())
        self.register_buffer("bias", weights[-1].clone())
        return self

    def _previous_weights(self, job: Job, widths: dict[str, int]) -> np.ndarray | None:
        """A warm start's weights and biases, for the solver to stay near."""
        saved = job.previous and job.previous.member
        if not job.previous or not isinstance(saved, LinearMember) or job.previous.knows_held_out_rows:
            return None
        if list(saved.widths) != list(widths) or any(saved.widths[prefix] > widths[prefix] for prefix in widths):
            return None
        weights = torch.from_numpy(svm.untrained(sum(widths.values()), len(job.train.truth.names)))
        job.previous.labels.copy(weights, torch.cat([widened(saved.weight, saved.widths, widths), saved.bias[None]]), 1)
        return weights.numpy()

    def forward(self, batch: Batch, fold: int | None = None) -> Tensor:
        weight, bias = self.weight, self.bias
        if fold is not None:
            weight, bias = self.get_buffer("by_fold")[fold, :-1], self.get_buffer("by_fold")[fold, -1]
        return sum(map(product, self.block_batches(batch), weight.split(list(self.widths.values()))), bias)

    def evidence(self, batch: Batch, encoder: Encoder, inputs: Inputs) -> Evidence | None:
        if (parts := encoder.column_parts(inputs)) is None:
            return None
        scores = (self.dense_blocks(batch)[0].T * self.weight)[list(parts)]
        return Evidence("linear weights", list(parts.values()), scores.cpu().numpy())

    def compact(self) -> None:
        del self.by_fold

    def save(self, folder: Path) -> dict[str, Any]:
        return {"widths": self.widths, "labels": len(self.bias)}

    def restore(self, state: dict[str, Any], folder: Path, architecture: Architecture, encoder: Encoder) -> Self:
        return self.hold(state["widths"], torch.empty(sum(state["widths"].values()) + 1, state["labels"]))
