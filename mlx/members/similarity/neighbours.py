"""The neighbours member: the labels of the nearest groups of training rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mlx.calibration import HeldOut
from mlx.encoders import Batch
from mlx.members.base import Job
from mlx.members.similarity.centres import centres, groups_of_neighbours, squared_distances
from mlx.members.similarity.distances import MOST_STORED_CELLS, DistanceMember, Search
from mlx.members.vectors import centred_targets, row_weights, share_logits

_SHARPNESSES = (8.0, 16.0, 32.0, 64.0)
_MOST_LANDMARKS = 20_000
_LABEL_WEIGHT = 0.5  # The labels' weight relative to the inputs', in the distance by which rows are grouped.


class NeighbourMember(DistanceMember):
    """Each label's mean over centres of rows, weighted by a softmax of their distances (Nadaraya and Watson, 1964).

    The softmax's sharpness is chosen by cross-validation. Unlike the kernel, it trusts a row's nearest neighbours
    however far they are, which helps a label that has only a few scattered positives.
    """

    constants = {"least_share": 0.01}
    targets: Tensor  # [landmarks, labels]
    log_weights: Tensor  # [landmarks]

    def __init__(self, ramps: int = 8, inputs: Sequence[str] | None = None, centre_rows: int = 3) -> None:
        super().__init__(ramps, inputs, centre_rows)

    def fit(self, job: Job) -> HeldOut:
        blocks = self.blocks(job)
        trained, search = self.fit_embedding(job, blocks)
        self.gain *= (sharpness := _best_sharpness(search, self.centre_rows)) ** 0.5
        kept = self.distinct(job, trained)[: min(_MOST_LANDMARKS, MOST_STORED_CELLS // len(self.gain))]
        embedded, targets = self.embedded_rows(blocks, kept), torch.from_numpy(centred_targets(job.train.truth)[kept])
        weights = torch.from_numpy(row_weights(job)[kept])

        def voters(rows: np.ndarray) -> _Voters:
            return _Voters.of(embedded[rows], targets[rows], weights[rows], self.centre_rows, sharpness)

        for name, tensor in voters(np.arange(len(kept)))._asdict().items():
            self.register_buffer(name, tensor)
        for fold in range(job.folds.count):  # The centres depend on the labels, so each fold has its own.
            for name, tensor in voters(np.flatnonzero(job.fold_of_row[kept] != fold))._asdict().items():
                self.register_buffer(f"fold_{fold}_{name}", tensor, persistent=False)
        return job.folds.held_out(self.to(job.device))

    def forward(self, batch: Batch, fold: int | None = None) -> Tensor:
        prefix = "" if fold is None else f"fold_{fold}_"
        voters = _Voters(*(self.get_buffer(prefix + name) for name in _Voters._fields))
        shares = voters.votes(self.embedded(self.dense_blocks(batch))) + self.prior
        return share_logits(shares, self.constants["least_share"])

    def compact(self) -> None:
        for name in [name for name, _ in self.named_buffers() if name.startswith("fold_")]:
            delattr(self, name)


class _Voters(NamedTuple):
    """Centres of rows, with their mean targets and their weights."""

    landmarks: Tensor
    targets: Tensor
    log_weights: Tensor

    @classmethod
    def of(cls, embedded: Tensor, targets: Tensor, weights: Tensor, size: int, spread: float) -> "_Voters":
        """Group rows by inputs and labels, so that centres keep labels apart. `spread` is a usual squared distance."""
        scale = (_LABEL_WEIGHT * spread / (2 * targets.var(dim=0, correction=0).sum()).clamp(min=1e-6)).sqrt()
        groups = groups_of_neighbours(torch.cat([embedded, scale * targets], dim=1), size)
        totals = torch.from_numpy(groups @ weights.numpy())
        sums = torch.from_numpy(groups @ (weights[:, None] * targets).numpy())
        return cls(centres(groups, embedded), sums / totals[:, None], totals.log())

    def votes(self, embedded: Tensor, sharpness: float = 1.0) -> Tensor:
        nearness = self.log_weights - sharpness * squared_distances(embedded, self.landmarks)
        return nearness.softmax(dim=1) @ self.targets


def _best_sharpness(search: Search, size: int) -> float:
    others = (np.setdiff1d(np.arange(len(search.targets)), rows) for rows in search.held_out)
    embedded, targets = search.embedded, search.targets
    by_fold = [_Voters.of(embedded[rows], targets[rows], torch.ones(len(rows)), size, 1.0) for rows in others]

    def merit(sharpness: float) -> float:
        pairs = zip(by_fold, search.held_out, strict=True)
        return search.merit([voters.votes(search.embedded[rows], sharpness) for voters, rows in pairs])

    return max(_SHARPNESSES, key=merit)
