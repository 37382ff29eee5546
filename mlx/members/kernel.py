"""The kernel member: ridge regression on the similarity of a row to the training rows."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor

from mlx.calibration import HeldOut
from mlx.encoders import Batch
from mlx.errors import require
from mlx.members import ridge
from mlx.members.base import Job
from mlx.members.distances import MOST_STORED_CELLS, DistanceMember, Search, squared_distances
from mlx.members.vectors import centred_targets, row_weights

_SHARPNESSES, _PENALTIES = (0.5, 1.0, 2.0, 4.0), (0.03, 0.1, 0.3, 1.0, 3.0)
_NYSTROM_LANDMARKS = 2048


class KernelMember(DistanceMember):
    """Ridge regression with a Gaussian kernel, whose width and penalty are chosen by cross-validation on 1,000 rows.

    Args:
        exact_rows: Past this many rows, the kernel is approximated on a sample of them (Nystrom).
    """

    weight: Tensor  # [landmarks, labels]

    def __init__(self, ramps: int = 8, exact_rows: int = 6000, inputs: Sequence[str] | None = None) -> None:
        super().__init__(ramps, inputs)
        require(exact_rows > 0, "a kernel member's exact_rows must be positive")
        self.exact_rows = exact_rows

    def fit(self, job: Job) -> HeldOut:
        folds, blocks = job.folds, self.blocks(job)
        trained, search = self.fit_embedding(job, blocks)
        before = job.allowance.budget.seconds_left()
        sharpness, penalty = _best_settings(search, job)
        self.gain *= sharpness**0.5
        most = min(self.exact_rows, MOST_STORED_CELLS // len(self.gain))
        is_exact = len(trained) <= most and _has_time(job, before, len(trained) / len(search.distances))
        kept = trained if is_exact else trained[: min(most, _NYSTROM_LANDMARKS)]
        self.register_buffer("landmarks", self.embedded_rows(blocks, kept))
        targets, weights = torch.from_numpy(centred_targets(folds.labels)), torch.from_numpy(row_weights(job))

        def chunks() -> Iterator[tuple[int, Tensor, Tensor]]:
            done = 0
            for fold in np.unique(folds.fold_of_row[trained]).tolist():
                own = np.flatnonzero(folds.fold_of_row == fold)
                for rows in np.array_split(own, -(-len(own) // self.batch_rows)):
                    kernel = (-squared_distances(self.embedded_rows(blocks, rows), self.landmarks)).exp()
                    root = weights[rows, None].sqrt()
                    yield fold, root * kernel, root * targets[rows]
                    job.monitor.working("fitting the kernel", done := done + len(rows), len(trained))

        among = squared_distances(self.landmarks, self.landmarks).neg_().exp_()
        if is_exact:
            held_out = [torch.from_numpy(np.flatnonzero(folds.fold_of_row[kept] == own)) for own in range(folds.count)]
            by_fold = ridge.exact(among, targets[kept], penalty / weights[kept], held_out)
        else:
            by_fold = ridge.nystrom(among, chunks(), penalty, folds.count)
        self.register_buffer("weight", by_fold.mean(dim=0))
        self.register_buffer("by_fold", by_fold, persistent=False)
        return folds.held_out(self.to(job.device))

    def forward(self, batch: Batch, fold: int | None = None) -> Tensor:
        weight = self.weight if fold is None else self.get_buffer("by_fold")[fold]
        return (-self.distances(batch)).exp() @ weight + self.prior

    def compact(self) -> None:
        del self.by_fold


def _has_time(job: Job, before_search: float, size: float) -> bool:
    """Whether an exact solution fits the time limit, for `size` times the rows of the search. It cannot be stopped."""
    left = job.allowance.budget.seconds_left()
    return math.isinf(left) or (before_search - left) / (len(_SHARPNESSES) * len(_PENALTIES)) * size**3 < left


def _best_settings(search: Search, job: Job) -> tuple[float, float]:
    """The factor on the squared distance, and the penalty."""
    merits = {}
    for sharpness, penalty in product(_SHARPNESSES, _PENALTIES):
        kernel = (-sharpness * search.distances).exp()
        by_fold = ridge.exact(kernel, search.targets, torch.full([len(kernel)], penalty), search.held_out)
        pairs = zip(search.held_out, by_fold, strict=True)
        merits[sharpness, penalty] = search.merit([kernel[rows] @ weights for rows, weights in pairs])
        job.monitor.working("choosing the kernel", len(merits), len(_SHARPNESSES) * len(_PENALTIES))
    return max(merits, key=merits.__getitem__)
