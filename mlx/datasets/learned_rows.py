"""Which rows a model has learned, as Bloom filters. They can tell whether a given row is one, and hold none."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from mlx.datasets.dataset import Dataset

# What a model has done with a row. From 0 on, the number is the one fold model that has not trained on it.
UNSEEN, VALIDATED, TRAINED = -3, -2, -1

_BITS_A_KEY, _PROBES = 40, 24  # A new row is then taken for a learned one about once in ten million times.
_KEY_BYTES = 6  # As many as a run's records keep of each row, so that a run before format 3 can fill a filter.


class _Filter(NamedTuple):
    """The rows of one run. A key is entered together with its row's use.

    Attributes:
        bits: Packed.
        folds: The run's number of fold models.
        inherited_folds: How many of them live on in the model that has this filter, after any warm starts.
    """

    bits: np.ndarray
    folds: int
    inherited_folds: int

    @classmethod
    def of(cls, keys: np.ndarray, uses: np.ndarray, folds: int) -> "_Filter":
        bits = np.zeros(_BITS_A_KEY * max(len(keys), 64), bool)
        for probe in range(_PROBES):
            bits[_places(keys, uses, probe, len(bits))] = True
        return cls(np.packbits(bits), folds, folds)

    def matches(self, keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each use, with the positions of the keys that were entered with it."""
        for use in range(VALIDATED, self.folds):
            found = np.arange(len(keys))
            for probe in range(_PROBES):
                places = _places(keys[found], np.array([use]), probe, 8 * len(self.bits))
                found = found[(self.bits[places >> 3] << (places & 7) & 128) > 0]
            yield use if use < self.inherited_folds else TRAINED, found


@dataclass(frozen=True)
class LearnedRows:
    """The rows of a model's own run, and of the runs that it started from. A model before format 3 knows none."""

    filters: tuple[_Filter, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.filters)

    def uses(self, dataset: Dataset) -> np.ndarray:
        """Return [rows] what the model has done with each row or a near copy: one of the constants above, or a fold."""
        uses = np.full(len(dataset), UNSEEN)
        if not self.filters:
            return uses
        rows, keys = _keys(dataset, is_query=True)
        for use, found in chain.from_iterable(run.matches(keys) for run in self.filters):
            before = uses[rows[found]]
            clashes = (use >= TRAINED) & (before >= TRAINED) & (before != use)
            uses[rows[found]] = np.where(clashes, TRAINED, np.maximum(before, use))
        return uses

    def with_rows(self, dataset: Dataset, uses: np.ndarray | int, folds: int = 0) -> Self:
        """Return these rows and those of a data set, less the inputs that new rows are likely to repeat."""
        rows, keys = _keys(dataset, is_query=False)
        copies = dataset.copies[rows]
        # A hash that several different inputs have is of boilerplate, such as a signature.
        by_key = pd.Series(copies).groupby(keys)
        is_specific = (copies >= 0) & (by_key.transform("min") == by_key.transform("max")).to_numpy()
        uses = np.broadcast_to(uses, len(dataset))[rows]
        return replace(self, filters=(*self.filters, _Filter.of(keys[is_specific], uses[is_specific], folds)))

    @classmethod
    def of_digests(cls, uses: Mapping[bytes, int], folds: int) -> Self:
        """Return the rows whose inputs have digests that start like these."""
        return cls((_Filter.of(_numbers(list(uses)), np.array(list(uses.values()), int), folds),))

    def passed_on(self, folds: int) -> Self:
        """Return the rows for a model whose `folds` fold models start from the first ones of this model."""
        filters = (run._replace(inherited_folds=min(run.inherited_folds, folds)) for run in self.filters)
        return replace(self, filters=tuple(filters))

    def arrays(self) -> dict[str, np.ndarray]:
        bits = {f"bits.{number}": run.bits for number, run in enumerate(self.filters)}
        return bits | {"folds": np.array([run[1:] for run in self.filters], np.int64).reshape(-1, 2)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        folds = arrays["folds"].tolist() if arrays else []
        return cls(tuple(_Filter(arrays[f"bits.{number}"], *counts) for number, counts in enumerate(folds)))


def fold_uses(fold_of_row: np.ndarray, learns_held_out_rows: bool) -> np.ndarray:
    """Return what a run does with its training rows. A hold-out that nothing learns is only validated on."""
    return fold_of_row if learns_held_out_rows else np.where(fold_of_row < 0, TRAINED, VALIDATED)


def _keys(dataset: Dataset, is_query: bool) -> tuple[np.ndarray, np.ndarray]:
    """The row and the value of each hash that the inputs are known by."""
    by_row = zip(dataset.digests, dataset.inputs.near_copy_hashes(is_query), strict=True)
    hashes = [[whole, *near] if whole else [] for whole, near in by_row]
    return np.repeat(np.arange(len(dataset)), list(map(len, hashes))), _numbers(list(chain.from_iterable(hashes)))


def _numbers(hashes: list[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(hashed[:_KEY_BYTES].ljust(8, b"\0") for hashed in hashes), "<u8")


def _places(keys: np.ndarray, uses: np.ndarray, probe: int, size: int) -> np.ndarray:
    """By the mixing function of SplitMix64. Saved filters depend on it, so it must never change."""
    mixed = keys + ((uses - UNSEEN) * _PROBES + probe).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> 27) * np.uint64(0x94D049BB133111EB)
    return ((mixed ^ mixed >> 31) % np.uint64(size)).astype(np.int64)
