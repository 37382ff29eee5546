"""A linear SVM on sparse inputs, which `encoder.skip_path` switches on and off.

Trained by Adam along with the network, a linear path from the features overfits the rare ones and gains nothing. Solved
to its regularised optimum it is what wins on rare labels, and it takes a fraction of the network's time.
"""

from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from mlx.architecture import Architecture
from mlx.calibration import HeldOut
from mlx.encoders import Batch, Encoder
from mlx.encoders.base import under_prefix
from mlx.encoders.matrices import product
from mlx.heads.base import has_many_labels
from mlx.members import cluster, svm
from mlx.members.base import Job, Member
from mlx.processes import from_all

_MOST_CELLS = 20_000_000  # Of labels times rows or features; the solver's arrays are dense in both.
_MOST_SEEN_ROWS = 0.05


class LinearMember(Member):
    """A squared-hinge SVM for each label and fold. The saved member is the mean of the folds' weights.

    With several inputs it takes those that are matrices side by side, each scaled to rows of about unit length.

    Attributes:
        widths: The number of columns of each input, by its prefix in a batch.
    """

    weight: Tensor  # [columns, labels]
    bias: Tensor  # [labels]

    def is_wanted(self, job: Job) -> bool:
        return bool(job.encoder.skip_path_cost)

    def obstacle(self, job: Job) -> str | None:
        labels, widths = len(job.train.truth.names), [matrix.shape[1] for matrix in self._matrices(job).values()]
        if job.architecture.loss and job.architecture.loss.build().is_distribution:
            return f"loss={job.architecture.loss.name} learns distributions, which an SVM cannot"
        if has_many_labels(labels) or max(len(job.train), sum(widths)) * labels > _MOST_CELLS:
            return f"{labels:,} labels are too many for {len(job.train):,} rows of {sum(widths):,} features"
        return None

    def _matrices(self, job: Job) -> dict[str, Any]:
        used = job.encoder.linear_inputs()
        return {prefix: matrix for prefix, matrix in job.folds.inputs.matrices().items() if prefix in used}

    def fit(self, job: Job) -> HeldOut:
        folds, matrices = job.folds, {prefix: sparse.csr_array(own) for prefix, own in self._matrices(job).items()}
        job.monitor.working("fitting the linear member", 0, folds.count)
        lengths = [np.sqrt(own.power(2).sum() / own.shape[0]) if len(matrices) > 1 else 1 for own in matrices.values()]
        widths = {prefix: own.shape[1] for prefix, own in matrices.items()}
        scales = np.append(np.repeat(1 / np.maximum(lengths, 1), list(widths.values())), 1).astype(np.float32)[:, None]
        inputs = sparse.hstack(
            [own / max(length, 1) for own, length in zip(matrices.values(), lengths, strict=True)], "csr", np.float32
        )
        previous = self._previous_weights(job, widths)
        centre, cost = None if previous is None else previous / scales, job.encoder.skip_path_cost or 1.0

        def solution(fold: int) -> np.ndarray:
            rows, truth = inputs[folds.training_rows[fold]], folds.training_labels[fold].dense()
            return np.vstack(svm.solve(rows, truth, cost, centre, folds.training_weights(fold)))

        solved = list(map(solution, cluster.own_share(np.arange(folds.count))))
        by_fold = torch.from_numpy(scales * np.stack([own for part in from_all(solved) for own in part]))
        self.hold(widths, by_fold.mean(dim=0))
        self.register_buffer("by_fold", by_fold, persistent=False)
        return folds.held_out(self.to(job.device))

    def hold(self, widths: dict[str, int], weights: Tensor) -> Self:
        self.widths = widths
        self.register_buffer("weight", weights[:-1].clone())
        self.register_buffer("bias", weights[-1].clone())
        return self

    def _previous_weights(self, job: Job, widths: dict[str, int]) -> np.ndarray | None:
        """A warm start's weights and biases, for the solver to stay near.

        None if that model has seen these rows: all folds would share what it learned of them.
        """
        saved = (
            next((own for own in job.previous.members.values() if type(own) is type(self)), None)
            if job.previous
            else None
        )
        if (
            not job.previous
            or saved is None
            or saved.widths != widths
            or job.previous.seen_rows.mean() > _MOST_SEEN_ROWS
        ):
            return None
        names = job.train.truth.names
        weights = torch.from_numpy(svm.untrained(len(saved.weight), len(names)))
        job.previous.shared_labels(names).copy(weights, torch.cat([saved.weight, saved.bias[None]]), 1)
        return weights.numpy()

    def forward(self, batch: Batch, fold: int | None = None) -> Tensor:
        weight, bias = self.weight, self.bias
        if fold is not None:
            weight, bias = self.get_buffer("by_fold")[fold, :-1], self.get_buffer("by_fold")[fold, -1]
        blocks = zip(self.widths, weight.split(list(self.widths.values())), strict=True)
        return sum((product(under_prefix(batch, prefix), block) for prefix, block in blocks), bias)

    def compact(self) -> None:
        del self.by_fold

    def save(self, folder: Path) -> dict[str, Any]:
        return {"widths": self.widths, "labels": len(self.bias)}

    def restore(self, state: dict[str, Any], folder: Path, architecture: Architecture, encoder: Encoder) -> Self:
        return self.hold(state["widths"], torch.empty(sum(state["widths"].values()) + 1, state["labels"]))
