"""What the members share that learn from a fixed vector for each row: features, TF-IDF or a frozen encoder's output."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from mlx.base.distributed import together
from mlx.base.errors import nearest, require
from mlx.datasets import Labels, Texts
from mlx.datasets.labels.hierarchy import Hierarchy
from mlx.datasets.parsing.table import objects
from mlx.encoders import Batch, Encoder
from mlx.encoders.base import is_encoded, under_prefix
from mlx.encoders.instances import PLACES, gathered
from mlx.encoders.matrices import densified
from mlx.members.architecture import Architecture
from mlx.members.base import Job, Member
from mlx.members.scorer import Outputs

Block: TypeAlias = np.ndarray | sparse.csr_array  # [rows, columns]
_LEAST_WEIGHT = 1e-6  # Ridge regression divides by it.


class VectorMember(Member):
    """A member whose inputs are blocks of columns, one for each input of the model.

    Args:
        inputs: With several inputs, the names of those to use; by default all that have a fixed vector.

    Attributes:
        widths: The number of columns of each block, by its prefix in a batch.
    """

    widths: dict[str, int]
    inputs: Sequence[str] | None = None

    def __init__(self, inputs: Sequence[str] | None = None) -> None:
        super().__init__()
        self.inputs = inputs

    def blocks(self, job: Job) -> dict[str, Any]:
        """Return the training rows' blocks, [rows, columns] each and dense or sparse, by prefix."""
        prefixes = job.encoder.input_prefixes()
        for name in self.inputs or ():
            require(name in prefixes, f"there is no input {name!r} for it; {nearest(name, prefixes)}")
        wanted = tuple(prefixes[name] for name in self.inputs) if self.inputs else ""
        return {prefix: block for prefix, block in job.folds.inputs.vectors().items() if prefix.startswith(wanted)}

    def obstacle(self, job: Job) -> str | None:
        return None if self.blocks(job) else "it needs features, TF-IDF or a frozen encoder"

    def block_batches(self, batch: Batch) -> list[Batch]:
        """Return each block's part of a batch, as `Matrix` would give it."""
        parts = [under_prefix(batch, prefix) for prefix in self.widths]
        return list(map(as_matrix, parts, self.widths.values()))

    def dense_blocks(self, batch: Batch) -> list[Tensor]:
        """Return each block's part of a batch, [batch, columns]."""
        return list(map(densified, self.block_batches(batch), self.widths.values()))


class IndexMember(VectorMember):
    """A member that looks its scores up in buffers, and gives the highest of them as a shortlist."""

    can_shortlist = True
    labels: int
    raised: list[list[int]] = []  # As `blank_ancestors` returns them.

    def outputs(self, batch: Batch, fold: int | None = None, decode: bool = False) -> Outputs:
        return self.cut_to_shortlist(with_ancestors_raised(self(batch, fold), self.raised))

    def save(self, folder: Path) -> dict[str, Any]:
        shape = {"widths": self.widths, "labels": self.labels, "shortlist": self.shortlist}
        return shape | {"buffers": buffer_shapes(self), "raised": self.raised}

    def restore(self, state: dict[str, Any], folder: Path, architecture: Architecture, encoder: Encoder) -> Self:
        self.widths, self.labels, self.shortlist = state["widths"], state["labels"], state["shortlist"]
        self.raised = state.get("raised", [])
        empty_buffers(self, state["buffers"])
        return self


def as_matrix(batch: Batch, width: int) -> Batch:
    """Return one input's batch as `Matrix` would give it: a bag as its mean, and an encoding as its pooled vector."""
    if PLACES in batch:
        return {"features": gathered(densified(batch, width), batch[PLACES]).pooled}
    if not is_encoded(batch):
        return batch
    return {"features": batch["pooled"].float() * (batch["present"][:, None] if "present" in batch else 1)}


def name_vectors(job: Job) -> dict[str, Any]:
    """Return [labels, columns] for each block of text: the labels' names and descriptions, encoded as if rows."""
    if job.cache.name_vectors is None:
        with together():
            texts = Texts(objects(job.train.truth.space.texts()))
            job.cache.name_vectors = job.encoder.text_vectors(texts, job.cache.for_label_texts())
    return job.cache.name_vectors


def blank_ancestors(job: Job) -> list[list[int]]:
    """Return some labels, and beside each an ancestor that has no row, and so would not reach a shortlist with it."""
    labels = job.train.truth
    if not job.shortlist or not (hierarchy := Hierarchy.of(labels.space)):
        return []
    below, above = hierarchy.ancestors.nonzero()
    is_blank = (labels.positive_counts[above] == 0) & (below != above)
    return [below[is_blank].tolist(), above[is_blank].tolist()] if is_blank.any() else []


def with_ancestors_raised(scores: Tensor, pairs: list[list[int]]) -> Tensor:
    """Return [batch, labels] in which each of the `blank_ancestors` scores as high as its best descendant."""
    if not pairs:
        return scores
    below, above = torch.tensor(pairs, device=scores.device)
    return scores.scatter_reduce(1, above.expand(scores.shape[0], -1), scores[:, below], "amax")


def label_directions(vectors: np.ndarray) -> np.ndarray:
    """[labels, columns] at length 1, less their mean, which tells how much a row is like a label and not like which."""
    directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
    return directions - (directions.mean(axis=0) if len(directions) > 1 else 0)


def centred_targets(labels: Labels) -> np.ndarray:
    """Return [rows, labels] float32, each less its label's mean. An unknown cell is 0, and so pulls neither way."""
    return np.nan_to_num(labels.dense() - labels.priors()).astype(np.float32)


def without_blank_labels(labels: Labels) -> Labels:
    """Return the labels with those that are unknown in every row as negative in every row."""
    matrix = labels.matrix.copy()
    matrix.data[(labels.known_counts == 0)[matrix.indices]] = 0
    matrix.eliminate_zeros()
    return replace(labels, matrix=matrix)


def row_weights(job: Job) -> np.ndarray:
    """Return [training rows] float32, with a mean of 1."""
    weights = np.ones(len(job.train)) if job.train.weights is None else job.train.weights
    return (weights / weights.mean()).clip(min=_LEAST_WEIGHT).astype(np.float32)


def share_logits(shares: Tensor, least: float) -> Tensor:
    """Return the log-odds of shares. `least` is added to both sides, which keeps those of 0 and 1 finite."""
    shares = shares.clamp(0, 1)
    return (shares + least).log() - (1 - shares + least).log()


def empty_buffers(member: Member, shapes: dict[str, Any]) -> None:
    """Give a member the buffers that `buffer_shapes` described, for its weights to be loaded into."""
    for name, (kind, shape) in shapes.items():
        member.register_buffer(name, torch.empty(shape, dtype=getattr(torch, kind)))


def buffer_shapes(member: Member) -> dict[str, Any]:
    return {
        name: [str(tensor.dtype).removeprefix("torch."), list(tensor.shape)]
        for name, tensor in member.state_dict().items()
    }
