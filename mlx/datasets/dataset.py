"""Rows of inputs, with their ids and labels."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from mlx.base.distributed import distributed_map
from mlx.datasets.checks.copies import are_common, codes_of, digest, first_rows
from mlx.datasets.labels import Labels
from mlx.datasets.modalities import Inputs

_HASHED_AT_ONCE = 8192


def digests(inputs: Inputs) -> list[bytes]:
    """A short hash of each row's input; empty for an empty input."""
    return list(map(digest, inputs.contents()))


@dataclass(frozen=True)
class Dataset:
    """What one file holds.

    Attributes:
        source: Names the file in messages.
        groups: [rows]; a split keeps the rows that share a value together.
        roles: For a table, the columns that are used as each thing, and those that are "ignored".
        weights: [rows], all positive; training draws a row in proportion to its weight. None draws each once.
        dates: [rows] when each arose, in days, or NaN. Folds are then blocks of time.
        other_labels: The file's labels that the model or the training data lacks. Their positives count as misses.
        segments: [rows] the cells of the column that `by=` names. Dates are in ISO form.
        given: [rows] the cells of the column that `data.given` names, each as `{label: weight}` or None.
        files: [rows] the file of each, while several are being read.
        replaced_labels: The file's own names that `data.label_map` has changed, or that `data.new_labels` left out.
        doubtful_labels: Labels that only the file or only the model has, of which the settings say nothing.
    """

    source: str
    ids: np.ndarray
    inputs: Inputs
    labels: Labels | None = None
    groups: np.ndarray | None = None
    roles: dict[str, list[str]] = field(default_factory=dict)
    weights: np.ndarray | None = None
    dates: np.ndarray | None = None
    other_labels: Labels | None = None
    segments: np.ndarray | None = None
    files: np.ndarray | None = None
    replaced_labels: Sequence[str] = ()
    doubtful_labels: Sequence[str] = ()
    given: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: np.ndarray | slice) -> "Dataset":
        by_row = ("ids", "inputs", "labels", "groups", "weights", "dates", "other_labels", "segments", "files", "given")
        return replace(self, **{name: values[rows] for name in by_row if (values := getattr(self, name)) is not None})

    @cached_property
    def digests(self) -> list[bytes]:
        if not self.inputs.is_read_lazily:
            return digests(self.inputs)
        starts = range(0, len(self), _HASHED_AT_ONCE)
        parts = distributed_map(lambda start: digests(self.inputs[start : start + _HASHED_AT_ONCE]), starts)
        return [row_digest for part in parts for row_digest in part]

    @cached_property
    def copies(self) -> np.ndarray:
        """[rows] codes that copies of one input share, with -1 for an input that new rows are likely to repeat.

        A model that trained on one copy would be tested on what it has learned by heart. That does not hold for a very
        common input, or where inputs are so few that they repeat by chance, as in a table of two categories.
        """
        if self.inputs.repeats_by_chance():
            return np.full(len(self), -1)
        are_only_equal = type(self.inputs).copies is Inputs.copies
        codes = codes_of(self.digests) if are_only_equal else self.inputs.copies()
        return np.where(are_common(codes), -1, codes)

    @cached_property
    def units(self) -> np.ndarray:
        """[rows] the first row of what a split must keep together: a group's rows, and the copies of one input."""
        groups = [] if self.groups is None else [pd.factorize(self.groups)[0]]
        return first_rows(self.copies, *groups)

    @property
    def truth(self) -> Labels:
        """The labels of a data set that was read with them."""
        assert self.labels is not None
        return self.labels


def row_keys(dataset: Dataset) -> list[str]:
    """Return `r<hash of the input>-<hash of the id>` for each row. Unlike an id, it survives a spreadsheet."""
    names = (hashlib.blake2b(str(name).encode(errors="replace"), digest_size=4) for name in dataset.ids.tolist())
    return [f"r{content[:6].hex()}-{name.hexdigest()}" for content, name in zip(dataset.digests, names, strict=True)]


def input_of(key: str) -> str | None:
    """The part of a row's key that stays the same if its id or position changes; None for an empty input."""
    return None if key.startswith("r-") else key.partition("-")[0]


def fingerprint(dataset: Dataset, always_by_content: bool = False) -> str:
    """Return a hash of all that training sees of a labelled data set.

    Lazily read inputs count by their ids, so that a run can go on after a damaged file has been replaced.
    """
    matrix, groups = dataset.truth.matrix.sorted_indices(), None if dataset.groups is None else dataset.groups.tolist()
    by_ids = dataset.inputs.is_read_lazily and not always_by_content
    checksum = hashlib.sha256(ascii(dataset.ids.tolist()).encode() if by_ids else b"|".join(dataset.digests))
    checksum.update(repr((dataset.truth.names, dataset.inputs.schema([]).columns or None, groups)).encode())
    space = dataset.truth.space
    checksum.update(ascii([space.parents, space.descriptions]).encode() if space.parents or space.descriptions else b"")
    weights = [] if dataset.weights is None else [dataset.weights]
    for part in (matrix.indptr, matrix.indices, matrix.data, *weights):
        checksum.update(np.nan_to_num(part.astype(float), nan=-1).tobytes())
    return checksum.hexdigest()
