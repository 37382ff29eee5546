"""The votes of the most similar training rows, whose labels are kept as lists."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional as F

from mlx.calibration import HeldOut
from mlx.encoders import Batch
from mlx.errors import require
from mlx.members.base import Job
from mlx.members.shortlists import highest
from mlx.members.vectors import IndexMember, row_weights

_MOST_STORED_CELLS, _CELLS_AT_ONCE = 400_000_000, 1 << 23
_FAR = 1e4


class NearestRowsMember(IndexMember):
    """Each label's share of the votes of the training rows with the highest cosine, after the mean row is taken off.

    Unlike `neighbours`, it needs no matrix of rows by labels. A row has no vote on a label that is unknown in it.

    Args:
        rows: The number of training rows that vote.
        sharpness: A row's vote is weighted by the exponential of this times its cosine.
    """

    can_shortlist, constants = True, {"least_share": 1e-3}
    centre: Tensor  # [columns]
    directions: Tensor  # [training rows, columns]
    log_weights: Tensor  # [training rows]
    # Both [training rows, most cells of one]. A vote for label j is in slot j, and an abstention in labels + j.
    slots: Tensor
    votes: Tensor

    def __init__(self, rows: int = 50, sharpness: float = 10.0) -> None:
        super().__init__()
        require(
            rows > 0 and sharpness >= 0, "nearest_rows needs at least one row, and a sharpness that is not negative"
        )
        self.rows, self.sharpness = rows, sharpness

    @property
    def batch_rows(self) -> int:
        return int(np.clip(_CELLS_AT_ONCE // max(len(self.directions), 2 * self.labels), 1, 1024))

    def obstacle(self, job: Job) -> str | None:
        width = sum(own.shape[1] for own in self.blocks(job).values()) + np.diff(job.train.truth.matrix.indptr).max()
        is_too_large = len(job.train) * int(width) > _MOST_STORED_CELLS
        return (
            f"{len(job.train):,} rows of {width:,} numbers are too many to keep"
            if is_too_large
            else super().obstacle(job)
        )

    def fit(self, job: Job) -> HeldOut:
        blocks, cells = self.blocks(job), job.train.truth.matrix
        self.widths, self.labels = {prefix: own.shape[1] for prefix, own in blocks.items()}, cells.shape[1]
        vectors = torch.from_numpy(
            np.hstack([own.toarray() if sparse.issparse(own) else own for own in blocks.values()])
        )
        sizes = np.diff(cells.indptr)
        is_filled = np.arange(sizes.max()) < sizes[:, None]
        slots, votes = np.zeros(is_filled.shape, np.int32), np.zeros(is_filled.shape, np.float32)
        slots[is_filled] = cells.indices + self.labels * np.isnan(cells.data)
        votes[is_filled] = np.nan_to_num(cells.data, nan=1)
        self.register_buffer("centre", vectors.mean(dim=0))
        self.register_buffer("directions", F.normalize(vectors - self.centre))
        for name, own in {"slots": slots, "votes": votes, "log_weights": np.log(row_weights(job))}.items():
            self.register_buffer(name, torch.from_numpy(own))
        self.register_buffer("fold_of_row", torch.from_numpy(job.fold_of_row), persistent=False)
        self.shortlist = job.shortlist
        return job.folds.held_out(self.to(job.device))

    def forward(self, batch: Batch, fold: int | None = None) -> Tensor:
        cosines = F.normalize(torch.cat(self.dense_blocks(batch), dim=1) - self.centre) @ self.directions.T
        nearness = self.sharpness * cosines
        if fold is not None:
            nearness = nearness - _FAR * (self.get_buffer("fold_of_row") == fold)
        nearness, voters = highest(nearness, torch.arange(len(self.directions), device=self.device), self.rows)
        votes = (nearness + self.log_weights[voters]).softmax(dim=1)[..., None] * self.votes[voters]
        counts = votes.new_zeros(votes.shape[0], 2 * self.labels)
        yes, abstaining = counts.scatter_add(1, self.slots[voters].flatten(1).long(), votes.flatten(1)).chunk(2, dim=1)
        least = self.constants["least_share"]
        return (yes / (1 + least - abstaining) + least).log()

    def compact(self) -> None:
        del self.fold_of_row
