"""Scores from the labels' names and descriptions alone."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from mlx.calibration import HeldOut
from mlx.encoders import Batch, Encoder
from mlx.encoders.matrices import product
from mlx.members.architecture import Architecture
from mlx.members.base import Job
from mlx.members.scorer import Outputs
from mlx.members.vectors import VectorMember, blank_ancestors, label_directions, name_vectors, with_ancestors_raised

_MOST_WEIGHTS, _CELLS_AT_ONCE = 400_000_000, 1 << 23


class NameMember(VectorMember):
    """The similarity of a text's vector to that of each label's name and description, less its mean to all.

    It learns nothing from the labelled rows, so it helps most where they are few. Of a row's windows or
    instances, the most similar one counts.
    """

    weight: Tensor  # [columns, labels]
    raised: list[list[int]] = []

    uses_descriptions, can_shortlist, takes_best = True, True, False

    @property
    def batch_rows(self) -> int:
        return int(np.clip(_CELLS_AT_ONCE // self.weight.shape[1], 1, 1024))

    def obstacle(self, job: Job) -> str | None:
        if not any(job.train.truth.space.texts()):
            return "the labels' names are not words"
        width, labels = sum(block.shape[1] for block in self.blocks(job).values()), len(job.train.truth.names)
        if width * labels > _MOST_WEIGHTS:
            return f"{labels:,} labels are too many for {width:,} features; name_terms has no such limit"
        is_able = self.blocks(job).keys() & name_vectors(job)
        return None if is_able else "it needs texts, as TF-IDF or frozen embeddings, or a frozen model such as CLIP"

    def fit(self, job: Job) -> HeldOut:
        blocks = self.blocks(job)
        names = {
            prefix: sparse.csr_array(vectors).toarray()
            for prefix, vectors in name_vectors(job).items()
            if prefix in blocks
        }
        self.widths = {prefix: vectors.shape[1] for prefix, vectors in names.items()}
        self.takes_best = job.encoder.has_instances and "tokens" in job.folds.inputs.batch(np.zeros(1, int))
        directions = np.hstack(list(map(label_directions, names.values())))
        if job.shortlist:  # Labels without a name would all have the vector of an empty text, and fill the list.
            directions[[not text for text in job.train.truth.space.texts()]] = 0
        self.shortlist, self.raised = job.shortlist, blank_ancestors(job)
        self.register_buffer("weight", torch.tensor(directions.T, dtype=torch.float32))
        return job.folds.held_out(self.to(job.device))

    def forward(self, batch: Batch, fold: int | None = None) -> Tensor:
        if self.takes_best:
            return (
                (batch["tokens"].float() @ self.weight).masked_fill(~batch["mask"][..., None], -torch.inf).amax(dim=1)
            )
        first, *others = map(product, self.block_batches(batch), self.weight.split(list(self.widths.values())))
        return sum(others, first)

    def outputs(self, batch: Batch, fold: int | None = None, decode: bool = False) -> Outputs:
        return self.cut_to_shortlist(with_ancestors_raised(self(batch, fold), self.raised))

    def save(self, folder: Path) -> dict[str, Any]:
        return {
            "widths": self.widths,
            "labels": self.weight.shape[1],
            "takes_best": self.takes_best,
            "shortlist": self.shortlist,
            "raised": self.raised,
        }

    def restore(self, state: dict[str, Any], folder: Path, architecture: Architecture, encoder: Encoder) -> Self:
        self.widths, self.takes_best, self.shortlist = state["widths"], state["takes_best"], state.get("shortlist")
        self.raised = state.get("raised", [])
        self.register_buffer("weight", torch.empty(sum(self.widths.values()), state["labels"]))
        return self
