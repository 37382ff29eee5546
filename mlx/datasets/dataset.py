"""Rows of inputs, with their ids and labels."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from mlx.compat import moved_names
from mlx.datasets.labels import Labels
from mlx.datasets.modalities import Inputs
from mlx.processes import shared_out

__getattr__ = moved_names(__name__)

MOST_FILES_COMPARED = 20_000
_HASHED_AT_ONCE = 8192


def digests(inputs: Inputs) -> list[bytes]:
    """A short hash of each row's input; empty for an empty input."""
    return _hashed(inputs.contents())


def _hashed(contents: Iterable[bytes]) -> list[bytes]:
    return [content and hashlib.blake2b(content, digest_size=12).digest() for content in contents]


@dataclass(frozen=True)
class Dataset:
    """What one file holds.

    Attributes:
        source: Names the file in messages.
        groups: [rows]; a split keeps the rows that share a value together.
        roles: For a table, the columns that are used as each thing, and those that are "ignored".
        weights: [rows], all positive; training draws a row in proportion to its weight. None draws each once.
    """

    source: str
    ids: np.ndarray
    inputs: Inputs
    labels: Labels | None = None
    groups: np.ndarray | None = None
    roles: dict[str, list[str]] = field(default_factory=dict)
    weights: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: np.ndarray | slice) -> "Dataset":
        labels = None if self.labels is None else self.labels[rows]
        groups = None if self.groups is None else self.groups[rows]
        weights = None if self.weights is None else self.weights[rows]
        return replace(
            self, ids=self.ids[rows], inputs=self.inputs[rows], labels=labels, groups=groups, weights=weights
        )

    @cached_property
    def digests(self) -> list[bytes]:
        if not self.inputs.is_read_lazily:
            return digests(self.inputs)
        starts = range(0, len(self), _HASHED_AT_ONCE)
        parts = shared_out(lambda start: digests(self.inputs[start : start + _HASHED_AT_ONCE]), starts)
        return [digest for part in parts for digest in part]

    @property
    def truth(self) -> Labels:
        """The labels of a data set that was read with them."""
        assert self.labels is not None
        return self.labels


def are_too_many_to_read(*datasets: Dataset) -> bool:
    """Whether reading all their files to compare them would hold up the start of training."""
    return any(dataset.inputs.is_read_lazily and len(dataset) > MOST_FILES_COMPARED for dataset in datasets)


def input_keys(*datasets: Dataset) -> list[list[bytes]]:
    """Return `digests` for each data set. If those are too many to read, files count as equal only by their paths."""
    by_path = are_too_many_to_read(*datasets)
    return [_hashed(dataset.inputs.quick_contents()) if by_path else dataset.digests for dataset in datasets]


def row_keys(dataset: Dataset) -> list[str]:
    """Return `r<hash of the input>-<hash of the id>` for each row. Unlike an id, it survives a spreadsheet."""
    names = (hashlib.blake2b(str(name).encode(errors="replace"), digest_size=4) for name in dataset.ids.tolist())
    return [f"r{own[:6].hex()}-{name.hexdigest()}" for own, name in zip(dataset.digests, names, strict=True)]


def input_of(key: str) -> str | None:
    """The part of a row's key that outlasts a change of its id or place; None for an empty input."""
    return None if key.startswith("r-") else key.partition("-")[0]


def fingerprint(dataset: Dataset, always_by_content: bool = False) -> str:
    """Return a hash of all that training sees of a labelled data set.

    Lazily read inputs count by their ids, so that a run can go on after a damaged file has been replaced.
    """
    matrix, groups = dataset.truth.matrix.sorted_indices(), None if dataset.groups is None else dataset.groups.tolist()
    by_ids = dataset.inputs.is_read_lazily and not always_by_content
    digest = hashlib.sha256(ascii(dataset.ids.tolist()).encode() if by_ids else b"|".join(dataset.digests))
    digest.update(repr((dataset.truth.names, dataset.inputs.schema([]).columns or None, groups)).encode())
    space = dataset.truth.space
    digest.update(ascii([space.parents, space.descriptions]).encode() if space.parents or space.descriptions else b"")
    for part in (matrix.indptr, matrix.indices, matrix.data, *([] if dataset.weights is None else [dataset.weights])):
        digest.update(np.nan_to_num(part.astype(float), nan=-1).tobytes())
    return digest.hexdigest()
