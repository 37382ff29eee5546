"""The kernel member: ridge regression on the similarity of rows."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlx.base.errors import require
from mlx.calibration import HeldOut
from mlx.encoders import Batch
from mlx.members.base import Job
from mlx.members.similarity import ridge
from mlx.members.similarity.centres import centres, groups_of_neighbours, squared_distances
from mlx.members.similarity.distances import MOST_STORED_CELLS, DistanceMember, Search
from mlx.members.vectors import centred_targets, row_weights

_SHARPNESSES, _PENALTIES = (0.5, 1.0, 2.0, 4.0), (0.03, 0.1, 0.3, 1.0, 3.0)
_NYSTROM_LANDMARKS = 2048
_WAVES = 4096


class KernelMember(DistanceMember):
    """Ridge regression with a Gaussian kernel, whose width and penalty are chosen by cross-validation on 1,000 rows.

    So that the model holds no row, the kernel is that of random Fourier features (Rahimi and Recht, NeurIPS 2007).

    Args:
        exact_rows: Past this many rows, the kernel is instead approximated on centres of a sample of them (Nystrom).
        centre_rows: With 1, the kernel is exact up to `exact_rows`, and the model holds the rows.

    Attributes:
        frequencies: [embedded columns, waves] as 8-bit whole numbers, if it has random features and no landmarks.
    """

    constants = {"frequency_step": 2**0.5 / 32}
    weight: Tensor  # [landmarks or random features, labels]
    frequencies: Tensor

    def __init__(
        self, ramps: int = 8, exact_rows: int = 6000, inputs: Sequence[str] | None = None, centre_rows: int = 3
    ) -> None:
        super().__init__(ramps, inputs, centre_rows)
        require(exact_rows > 0, "a kernel member's exact_rows must be positive")
        self.exact_rows = exact_rows

    @property
    def batch_rows(self) -> int:
        return 1024 if hasattr(self, "frequencies") else super().batch_rows

    def fit(self, job: Job) -> HeldOut:
        folds, blocks = job.folds, self.blocks(job)
        trained, search = self.fit_embedding(job, blocks)
        most = min(self.exact_rows, MOST_STORED_CELLS // len(self.gain))
        if self.centre_rows > 1 and len(trained) <= most:
            shape = (len(self.gain), min(_WAVES, MOST_STORED_CELLS // len(self.gain)))
            normal = torch.randn(shape, generator=torch.Generator().manual_seed(job.seed))
            self.register_buffer("frequencies", (32 * normal).round().clamp(-127, 127).to(torch.int8))
        before = job.allowance.budget.seconds_left()
        sharpness, penalty = _best_settings(search, job)
        self.gain *= sharpness**0.5
        targets, weights = torch.from_numpy(centred_targets(folds.labels)), torch.from_numpy(row_weights(job))
        if len(trained) <= most and _has_time(job, before, len(trained) / len(search.embedded)):
            embedded = self.embedded_rows(blocks, trained)
            fold_of_row = folds.fold_of_row[trained]
            held_out = [torch.from_numpy(np.flatnonzero(fold_of_row == fold)) for fold in range(folds.count)]
            by_fold = ridge.exact(self._kernel(embedded), targets[trained], penalty / weights[trained], held_out)
            if hasattr(self, "frequencies"):
                by_fold = self._features(embedded).T @ by_fold
            else:
                self.register_buffer("landmarks", embedded)
        else:
            self._buffers.pop("frequencies", None)
            sample = self.distinct(job, trained)[: min(most, _NYSTROM_LANDMARKS) * self.centre_rows]
            embedded = self.embedded_rows(blocks, sample)
            self.register_buffer("landmarks", centres(groups_of_neighbours(embedded, self.centre_rows), embedded))
            chunks = self._chunks(job, blocks, trained, targets, weights)
            by_fold = ridge.nystrom(self._kernel(self.landmarks), chunks, penalty, folds.count)
        self.register_buffer("weight", by_fold.mean(dim=0))
        self.register_buffer("by_fold", by_fold, persistent=False)
        return folds.held_out(self.to(job.device))

    def _chunks(
        self, job: Job, blocks: dict[str, Any], trained: np.ndarray, targets: Tensor, weights: Tensor
    ) -> Iterator[tuple[int, Tensor, Tensor]]:
        done = 0
        for fold in np.unique(job.fold_of_row[trained]).tolist():
            of_fold = np.flatnonzero(job.fold_of_row == fold)
            for rows in np.array_split(of_fold, -(-len(of_fold) // self.batch_rows)):
                root = weights[rows, None].sqrt()
                yield fold, root * self._features(self.embedded_rows(blocks, rows)), root * targets[rows]
                job.listener.working("fitting the kernel", done := done + len(rows), len(trained))

    def _features(self, embedded: Tensor) -> Tensor:
        """What `weight` multiplies: the random features, or the kernel with the landmarks."""
        if not hasattr(self, "frequencies"):
            return (-squared_distances(embedded, self.landmarks)).exp()
        phases = self.constants["frequency_step"] * embedded @ self.frequencies.float()
        return torch.cat([phases.cos(), phases.sin()], dim=1) / phases.shape[1] ** 0.5

    def _kernel(self, embedded: Tensor) -> Tensor:
        """[rows, rows]."""
        if not hasattr(self, "frequencies"):
            return squared_distances(embedded, embedded).neg_().exp_()
        features = self._features(embedded)
        return features @ features.T

    def forward(self, batch: Batch, fold: int | None = None) -> Tensor:
        weight = self.weight if fold is None else self.get_buffer("by_fold")[fold]
        return self._features(self.embedded(self.dense_blocks(batch))) @ weight + self.prior

    def compact(self) -> None:
        del self.by_fold


def _has_time(job: Job, before_search: float, size: float) -> bool:
    """Whether an exact solution, which cannot be stopped, fits the time limit with `size` times the search's rows."""
    left = job.allowance.budget.seconds_left()
    return math.isinf(left) or (before_search - left) / (len(_SHARPNESSES) * len(_PENALTIES)) * size**3 < left


def _best_settings(search: Search, job: Job) -> tuple[float, float]:
    """Return the factor on the squared distance, and the penalty, that do best in the search."""
    merits, distances = {}, squared_distances(search.embedded, search.embedded)
    for sharpness in _SHARPNESSES:
        kernel = (-sharpness * distances).exp()  # Random features approximate this, in many times the time.
        for penalty in _PENALTIES:
            by_fold = ridge.exact(kernel, search.targets, torch.full([len(kernel)], penalty), search.held_out)
            pairs = zip(search.held_out, by_fold, strict=True)
            merits[sharpness, penalty] = search.merit([kernel[rows] @ weights for rows, weights in pairs])
            job.listener.working("choosing the kernel", len(merits), len(_SHARPNESSES) * len(_PENALTIES))
    return max(merits, key=merits.__getitem__)
