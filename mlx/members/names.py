"""Scores from the labels' names alone."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from mlx.architecture import Architecture
from mlx.calibration import HeldOut
from mlx.encoders import Batch, Encoder
from mlx.encoders.matrices import product
from mlx.members.base import Job
from mlx.members.vectors import VectorMember, name_vectors


class NameMember(VectorMember):
    """The similarity of a text's vector to that of each label's name, less its mean similarity to all the names.

    It learns nothing from the labelled rows, so it helps most where they are few.
    """

    weight: Tensor  # [columns, labels]

    def obstacle(self, job: Job) -> str | None:
        if not any(map(str.isalpha, "".join(job.train.truth.names))):
            return "the labels' names are not words"
        return None if self.blocks(job).keys() & name_vectors(job) else "it needs texts, as TF-IDF or frozen embeddings"

    def fit(self, job: Job) -> HeldOut:
        blocks = self.blocks(job)
        names = {
            prefix: sparse.csr_array(own).toarray() for prefix, own in name_vectors(job).items() if prefix in blocks
        }
        directions = np.hstack([own / np.linalg.norm(own, axis=1, keepdims=True).clip(1e-9) for own in names.values()])
        self.widths = {prefix: own.shape[1] for prefix, own in names.items()}
        # What all names have in common tells how much a text is like a name, and not which.
        common = directions.mean(axis=0) if len(directions) > 1 else 0
        self.register_buffer("weight", torch.tensor((directions - common).T, dtype=torch.float32))
        return job.folds.held_out(self.to(job.device))

    def forward(self, batch: Batch, fold: int | None = None) -> Tensor:
        first, *others = map(product, self.block_batches(batch), self.weight.split(list(self.widths.values())))
        return sum(others, first)

    def save(self, folder: Path) -> dict[str, Any]:
        return {"widths": self.widths, "labels": self.weight.shape[1]}

    def restore(self, state: dict[str, Any], folder: Path, architecture: Architecture, encoder: Encoder) -> Self:
        self.widths = state["widths"]
        self.register_buffer("weight", torch.empty(sum(self.widths.values()), state["labels"]))
        return self
