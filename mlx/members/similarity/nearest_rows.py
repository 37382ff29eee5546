"""The votes of the most similar centres of training rows, whose labels are kept as lists."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional as F

from mlx.base.errors import require
from mlx.calibration import HeldOut
from mlx.calibration.shortlists import highest
from mlx.encoders import Batch
from mlx.members.base import Job
from mlx.members.similarity.centres import centres, groups_of_neighbours
from mlx.members.vectors import IndexMember, row_weights

_MOST_STORED_CELLS, _CELLS_AT_ONCE = 400_000_000, 1 << 23
_FAR = 1e4


class NearestRowsMember(IndexMember):
    """Each label's share of the votes of the centres with the highest cosine, after the mean row is taken off.

    Unlike `neighbours`, it needs no matrix of rows by labels. A row has no vote on a label that is unknown in it.

    Args:
        rows: The number of centres that vote.
        sharpness: A centre's vote is weighted by the exponential of this times its cosine.
        centre_rows: A centre is the mean of so many similar rows. With 1, the model holds the rows themselves.
    """

    learns_held_out_rows, constants = True, {"least_share": 1e-3}
    centre: Tensor  # [columns]
    directions: Tensor  # [centres, columns]
    log_weights: Tensor  # [centres]
    # Both [centres, most cells of one]. A vote for label j is in slot j, and an abstention in labels + j.
    slots: Tensor
    votes: Tensor

    def __init__(self, rows: int = 50, sharpness: float = 10.0, centre_rows: int = 3) -> None:
        super().__init__()
        require(
            rows > 0 and centre_rows > 0 and sharpness >= 0,
            "nearest_rows needs rows and centre_rows that are positive, and a sharpness that is not negative",
        )
        self.rows, self.sharpness, self.centre_rows = rows, sharpness, centre_rows

    @property
    def batch_rows(self) -> int:
        return int(np.clip(_CELLS_AT_ONCE // max(len(self.directions), 2 * self.labels), 1, 1024))

    def obstacle(self, job: Job) -> str | None:
        width = (
            sum(block.shape[1] for block in self.blocks(job).values()) + np.diff(job.train.truth.matrix.indptr).max()
        )
        if not self._rows_by_fold(job):
            return f"a centre needs {self.centre_rows} different rows"
        if len(job.train) * int(width) > _MOST_STORED_CELLS:
            return f"{len(job.train):,} rows of {width:,} numbers are too many to keep"
        return super().obstacle(job)

    def fit(self, job: Job) -> HeldOut:
        blocks, cells = self.blocks(job), job.train.truth.matrix
        self.widths, self.labels = {prefix: block.shape[1] for prefix, block in blocks.items()}, cells.shape[1]
        dense = (block.toarray() if sparse.issparse(block) else block for block in blocks.values())
        vectors = torch.from_numpy(np.hstack(list(dense)))
        self.register_buffer("centre", vectors.mean(dim=0))
        directions, by_fold = F.normalize(vectors - self.centre), self._rows_by_fold(job)
        rows = np.concatenate(by_fold)
        groups_by_fold = [groups_of_neighbours(directions[of_fold], self.centre_rows) for of_fold in by_fold]
        groups = sparse.csr_array(sparse.block_diag(groups_by_fold))
        self.register_buffer("directions", F.normalize(centres(groups, directions[rows])))
        weighted = sparse.csr_array(groups * row_weights(job)[rows])
        totals = weighted.sum(axis=1)
        slots, votes = _listed(sparse.csr_array(weighted @ _ballots(cells[rows]) / totals[:, None]))
        for name, array in {"slots": slots, "votes": votes, "log_weights": np.log(totals)}.items():
            self.register_buffer(name, torch.from_numpy(array))
        folds = job.fold_of_row[rows[groups.indices[groups.indptr[:-1]]]]
        self.register_buffer("fold_of_centre", torch.from_numpy(folds), persistent=False)
        self.shortlist = job.shortlist
        return job.folds.held_out(self.to(job.device))

    def forward(self, batch: Batch, fold: int | None = None) -> Tensor:
        cosines = F.normalize(torch.cat(self.dense_blocks(batch), dim=1) - self.centre) @ self.directions.T
        nearness = self.sharpness * cosines
        if fold is not None:
            nearness = nearness - _FAR * (self.get_buffer("fold_of_centre") == fold)
        nearness, voters = highest(nearness, torch.arange(len(self.directions), device=self.device), self.rows)
        votes = (nearness + self.log_weights[voters]).softmax(dim=1)[..., None] * self.votes[voters]
        counts = votes.new_zeros(votes.shape[0], 2 * self.labels)
        yes, abstaining = counts.scatter_add(1, self.slots[voters].flatten(1).long(), votes.flatten(1)).chunk(2, dim=1)
        least = self.constants["least_share"]
        return (yes / (1 + least - abstaining) + least).log()

    def compact(self) -> None:
        del self.fold_of_centre

    def _rows_by_fold(self, job: Job) -> list[np.ndarray]:
        """Return the rows to make centres of, by fold so that those can be held out, and without copies of a row."""
        by_fold = [np.flatnonzero(job.fold_of_row == fold) for fold in np.unique(job.fold_of_row)]
        by_fold = by_fold if self.centre_rows == 1 else [job.origins.one_of_each(rows) for rows in by_fold]
        return [rows for rows in by_fold if len(rows) >= self.centre_rows]


def _ballots(cells: sparse.csr_array) -> sparse.csr_array:
    """[rows, 2 * labels]: the positives, and then the unknown cells."""
    slots = cells.indices + cells.shape[1] * np.isnan(cells.data)
    shape = cells.shape[0], 2 * cells.shape[1]
    return sparse.csr_array((np.nan_to_num(cells.data, nan=1), slots, cells.indptr), shape)


def _listed(ballots: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    sizes = np.diff(ballots.indptr)
    is_filled = np.arange(sizes.max()) < sizes[:, None]
    slots, votes = np.zeros(is_filled.shape, np.int32), np.zeros(is_filled.shape, np.float32)
    slots[is_filled], votes[is_filled] = ballots.indices, ballots.data
    return slots, votes
