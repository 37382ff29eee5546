"""The neighbours member: the labels of the nearest training rows."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mlx.calibration import HeldOut
from mlx.encoders import Batch
from mlx.members.base import Job
from mlx.members.distances import MOST_STORED_CELLS, DistanceMember, Search
from mlx.members.vectors import centred_targets, row_weights, share_logits

_SHARPNESSES = (8.0, 16.0, 32.0, 64.0)
_MOST_LANDMARKS = 20_000
_FAR = 1e4


class NeighbourMember(DistanceMember):
    """Each label's mean over the training rows, weighted by a softmax of their distances (Nadaraya and Watson, 1964).

    The softmax's sharpness is chosen by cross-validation. Unlike the kernel, it trusts a row's nearest neighbours
    however far they are, which helps a label that has only a few scattered positives.
    """

    constants = {"least_share": 0.01}
    targets: Tensor  # [landmarks, labels]
    log_weights: Tensor  # [landmarks]

    def __init__(self, ramps: int = 8, inputs: Sequence[str] | None = None) -> None:
        super().__init__(ramps, inputs)

    def fit(self, job: Job) -> HeldOut:
        blocks = self.blocks(job)
        trained, search = self.fit_embedding(job, blocks)
        self.gain *= max(_SHARPNESSES, key=lambda sharpness: _merit(search, sharpness)) ** 0.5
        kept = trained[: min(_MOST_LANDMARKS, MOST_STORED_CELLS // len(self.gain))]
        self.register_buffer("landmarks", self.embedded_rows(blocks, kept))
        self.register_buffer("targets", torch.from_numpy(centred_targets(job.train.truth)[kept]))
        self.register_buffer("log_weights", torch.from_numpy(row_weights(job)[kept]).log())
        self.register_buffer("fold_of_landmark", torch.from_numpy(job.fold_of_row[kept]), persistent=False)
        return job.folds.held_out(self.to(job.device))

    def forward(self, batch: Batch, fold: int | None = None) -> Tensor:
        nearness = self.log_weights - self.distances(batch)
        if fold is not None:
            nearness = nearness - _FAR * (self.get_buffer("fold_of_landmark") == fold)
        return share_logits(nearness.softmax(dim=1) @ self.targets + self.prior, self.constants["least_share"])

    def compact(self) -> None:
        del self.fold_of_landmark


def _merit(search: Search, sharpness: float) -> float:
    nearness = (-sharpness * search.distances[rows].index_fill(1, rows, _FAR) for rows in search.held_out)
    return search.merit([own.softmax(dim=1) @ search.targets for own in nearness])
