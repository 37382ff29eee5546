"""The base of the members that score a row by its distances to the training rows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from mlx.base.errors import require
from mlx.calibration import HeldOut, Scored
from mlx.encoders import Encoder
from mlx.members.architecture import Architecture
from mlx.members.base import Job
from mlx.members.vectors import VectorMember, buffer_shapes, centred_targets, empty_buffers

MOST_STORED_CELLS = 40_000_000
_SEARCH_ROWS = 1000
_FEWEST_LANDMARKS = 256
_MOST_CELLS = 200_000_000  # Rows times labels.
_MOST_RAMPED_COLUMNS = 512
_CELLS_AT_ONCE = 1 << 24


class DistanceMember(VectorMember):
    """Embeds rows so that all inputs weigh the same, and two typical rows are a squared distance of 1 apart.

    Args:
        ramps: Each column of a dense table is cut into this many ramps over its distribution. Distances then add up
            as those of ranks do, so one odd column cannot make two rows unlike. 0 keeps the columns as they are.
        centre_rows: It keeps the means of so many similar rows each. With 1, the model holds the rows themselves.

    Attributes:
        landmarks: [landmarks, embedded columns], those means.
    """

    landmarks: Tensor
    centre: Tensor  # [embedded columns]
    gain: Tensor  # [embedded columns]
    prior: Tensor  # [labels]

    def __init__(self, ramps: int, inputs: Sequence[str] | None, centre_rows: int) -> None:
        super().__init__(inputs)
        require(ramps >= 0 and centre_rows > 0, "a member's ramps must not be negative, and its centre_rows positive")
        self.ramps, self.centre_rows = ramps, centre_rows

    @property
    def batch_rows(self) -> int:
        return int(np.clip(_CELLS_AT_ONCE // max(self.landmarks.shape), 1, 1024))

    def obstacle(self, job: Job) -> str | None:
        width, labels = sum(block.shape[1] for block in self.blocks(job).values()), len(job.train.truth.names)
        if width * min(len(job.train), _FEWEST_LANDMARKS) > MOST_STORED_CELLS:
            return f"{width:,} features are too many to keep rows of"
        if len(job.train) * labels > _MOST_CELLS:
            return f"{labels:,} labels are too many for {len(job.train):,} rows"
        if len(job.origins.one_of_each(np.flatnonzero(job.fold_of_row != 0))) < self.centre_rows:
            return "the rows are too few to make centres of"
        return super().obstacle(job)

    def fit_embedding(self, job: Job, blocks: dict[str, Any]) -> tuple[np.ndarray, "Search"]:
        """Return the rows that some fold trains on, shuffled, and the first of them for choosing settings on."""
        folds = job.folds
        tables = {key for key, matrix in folds.inputs.matrices().items() if not sparse.issparse(matrix)}
        self.widths = {prefix: block.shape[1] for prefix, block in blocks.items()}
        self.ramped = [
            bool(self.ramps) and key in tables and width <= _MOST_RAMPED_COLUMNS for key, width in self.widths.items()
        ]

        trained = np.flatnonzero(folds.fold_of_row < 0) if folds.count == 1 else np.arange(len(job.train))
        shuffled = np.random.default_rng(job.seed).permutation(trained)
        sample = shuffled[: min(_SEARCH_ROWS, MOST_STORED_CELLS // sum(self.widths.values()))]
        self._measure(_dense_rows(blocks, sample))
        self.register_buffer("prior", torch.from_numpy(folds.labels.priors()).float())
        return shuffled, Search(job, sample, self.embedded_rows(blocks, sample))

    def _measure(self, blocks: list[Tensor]) -> None:
        whole = torch.cat(blocks, dim=1)
        self.register_buffer("mean", whole.mean(dim=0))
        self.register_buffer("deviation", whole.std(dim=0, correction=0).clamp(min=1e-6))
        parts = self._with_ramps(blocks)
        spreads = [(2 * len(parts) * part.var(dim=0, correction=0).sum()).clamp(min=1e-6) for part in parts]
        gains = [spread.rsqrt().expand(part.shape[1]) for part, spread in zip(parts, spreads, strict=True)]
        self.register_buffer("centre", torch.cat(parts, dim=1).mean(dim=0))
        self.register_buffer("gain", torch.cat(gains))

    def _with_ramps(self, blocks: list[Tensor]) -> list[Tensor]:
        means, deviations = (self.get_buffer(name).split(list(self.widths.values())) for name in ("mean", "deviation"))
        parts = []
        for block, is_ramped, mean, deviation in zip(blocks, self.ramped, means, deviations, strict=True):
            if is_ramped:
                ranks = self.ramps * (1 + torch.erf((block - mean) / deviation / 2**0.5)) / 2
                block = (ranks[..., None] - torch.arange(self.ramps, device=block.device)).clamp(0, 1).flatten(1)
            parts.append(block)
        return parts

    def embedded(self, blocks: list[Tensor]) -> Tensor:
        return (torch.cat(self._with_ramps(blocks), dim=1) - self.centre) * self.gain

    def embedded_rows(self, blocks: dict[str, Any], rows: np.ndarray) -> Tensor:
        return self.embedded(_dense_rows(blocks, rows))

    def distinct(self, job: Job, rows: np.ndarray) -> np.ndarray:
        """Return the rows to make centres of, without copies, since a centre of a row's copies would reveal it."""
        return rows if self.centre_rows == 1 else job.origins.one_of_each(rows)

    def save(self, folder: Path) -> dict[str, Any]:
        return {"widths": self.widths, "ramped": self.ramped, "buffers": buffer_shapes(self)}

    def restore(self, state: dict[str, Any], folder: Path, architecture: Architecture, encoder: Encoder) -> Self:
        self.widths, self.ramped = state["widths"], state["ramped"]
        empty_buffers(self, state["buffers"])
        return self


class Search:
    """Cross-validation on a sample of the training rows.

    Attributes:
        embedded: [rows, embedded columns].
        targets: [rows, labels], centred.
        held_out: The rows of each fold.
    """

    def __init__(self, job: Job, rows: np.ndarray, embedded: Tensor) -> None:
        self.labels, fold_of_row = job.folds.labels[rows], job.fold_of_row[rows]
        fold_of_row = fold_of_row if len(set(fold_of_row)) > 1 else np.arange(len(rows)) % 5
        self.held_out = [torch.from_numpy(np.flatnonzero(fold_of_row == fold)) for fold in np.unique(fold_of_row)]
        self.embedded = embedded
        self.targets = torch.from_numpy(centred_targets(self.labels))

    def merit(self, by_fold: list[Tensor]) -> float:
        """Return how well each fold's centred scores of its `held_out` rows rank them."""
        scores = torch.empty_like(self.targets).index_copy(0, torch.cat(self.held_out), torch.cat(by_fold)).numpy()
        return HeldOut(Scored(scores + self.labels.priors().astype(np.float32)), self.labels).validation_metrics()[1]


def _dense_rows(blocks: dict[str, Any], rows: np.ndarray) -> list[Tensor]:
    parts = (block[rows] for block in blocks.values())
    return [torch.tensor(block.toarray() if sparse.issparse(block) else block, dtype=torch.float32) for block in parts]
