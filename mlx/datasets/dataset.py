"""Rows of inputs, with their ids and labels."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from mlx.datasets.labels import Labels


@dataclass(frozen=True)
class Features:
    """Rows of a table.

    Attributes:
        numbers: [rows, len(names)] float32, dense or sparse, with NaN for a missing value.
        categories: For each categorical column, [rows] strings with "" for a missing value.
        order: All the column names as the source has them, where that is not `names` and then `categories`.
        open_ended: The source writes only non-zero values, so a column that it never mentions is zero.
    """

    kind: ClassVar[str] = "features"
    numbers: np.ndarray | sparse.csr_array
    names: list[str]
    categories: dict[str, np.ndarray] = field(default_factory=dict)
    order: list[str] | None = None
    open_ended: bool = False

    def __len__(self) -> int:
        return self.numbers.shape[0]

    def __getitem__(self, rows: np.ndarray | slice) -> "Features":
        categories = {name: values[rows] for name, values in self.categories.items()}
        return replace(self, numbers=self.numbers[rows], categories=categories)

    @property
    def columns(self) -> list[str]:
        return self.order or [*self.names, *self.categories]

    def contents(self) -> Iterator[bytes]:
        """Each row as bytes, the same for dense and sparse storage; empty for a row with nothing in it."""
        cells = sparse.csr_array(self.numbers).sorted_indices()
        columns = cells.indices.astype(np.int32)
        for row, (start, end) in enumerate(zip(cells.indptr[:-1], cells.indptr[1:], strict=True)):
            words = "\0".join(values[row] for values in self.categories.values())
            yield columns[start:end].tobytes() + cells.data[start:end].tobytes() + words.encode(errors="replace")


@dataclass(frozen=True)
class Texts:
    kind: ClassVar[str] = "text"
    items: np.ndarray  # [rows] of str

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: np.ndarray | slice) -> "Texts":
        return Texts(self.items[rows])

    def contents(self) -> Iterator[bytes]:
        return (text.strip().encode(errors="replace") for text in self.items)


@dataclass(frozen=True)
class Images:
    kind: ClassVar[str] = "image"
    items: np.ndarray  # [rows] of paths or PIL images

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: np.ndarray | slice) -> "Images":
        return Images(self.items[rows])

    def contents(self) -> Iterator[bytes]:
        return (item.read_bytes() if isinstance(item, Path) else item.tobytes() for item in self.items)


Inputs = Features | Texts | Images


def objects(items: Any) -> np.ndarray:
    """A one-dimensional array of the items, even where NumPy would look inside them."""
    return np.fromiter(items, dtype=object)


def digests(inputs: Inputs) -> list[bytes]:
    """A short hash of each row's input; empty for an empty input."""
    return [content and hashlib.blake2b(content, digest_size=12).digest() for content in inputs.contents()]


@dataclass(frozen=True)
class Dataset:
    """What one file holds. `source` names it in messages; `groups` ties rows that a split must keep together."""

    source: str
    ids: np.ndarray
    inputs: Inputs
    labels: Labels | None = None
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: np.ndarray | slice) -> "Dataset":
        labels = None if self.labels is None else self.labels[rows]
        groups = None if self.groups is None else self.groups[rows]
        return Dataset(self.source, self.ids[rows], self.inputs[rows], labels, groups)

    @property
    def truth(self) -> Labels:
        """The labels of a data set that was read with them."""
        assert self.labels is not None
        return self.labels


def row_keys(dataset: Dataset) -> list[str]:
    """`r<hash of the input>-<hash of the id>`: names a row in any file, and survives a spreadsheet as ids may not."""
    names = (hashlib.blake2b(str(name).encode(errors="replace"), digest_size=4) for name in dataset.ids.tolist())
    return [f"r{own[:6].hex()}-{name.hexdigest()}" for own, name in zip(digests(dataset.inputs), names, strict=True)]


def input_of(key: str) -> str | None:
    """The part of a row's key that outlasts a change of its id or place; None for an empty input."""
    return None if key.startswith("r-") else key.partition("-")[0]


def joined(first: Any, second: Any) -> Inputs:
    """The rows of two inputs of one kind, and with the same columns."""
    if not isinstance(first, Features):
        return replace(first, items=np.concatenate([first.items, second.items]))
    parts = [first.numbers, second.numbers]
    numbers = (
        sparse.vstack(list(map(sparse.csr_array, parts)), "csr")
        if any(map(sparse.issparse, parts))
        else np.vstack(parts)
    )
    categories = {name: np.concatenate([own, second.categories[name]]) for name, own in first.categories.items()}
    return replace(first, numbers=numbers, categories=categories)


def fingerprint(dataset: Dataset) -> str:
    """A hash of all that training sees of a labelled data set."""
    matrix, groups = dataset.truth.matrix.sorted_indices(), None if dataset.groups is None else dataset.groups.tolist()
    digest = hashlib.sha256(b"|".join(digests(dataset.inputs)))
    digest.update(repr((dataset.truth.names, getattr(dataset.inputs, "columns", None), groups)).encode())
    for part in (matrix.indptr, matrix.indices, matrix.data):
        digest.update(np.nan_to_num(part.astype(float), nan=-1).tobytes())
    return digest.hexdigest()
