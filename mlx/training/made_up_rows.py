"""Rows that are mixed from real ones, so that a teacher can show a student more than a small pool does."""

from dataclasses import replace
from typing import cast

import numpy as np
from scipy import sparse

from mlx.datasets import Features, Inputs, Texts
from mlx.datasets.parsing.table import objects

_ENOUGH_ROWS, _MOST_TIMES, _MOST_WORDS, _MOST_CELLS = 20_000, 20, 300_000, 30_000_000


def made_up_rows(inputs: Inputs, random: np.random.Generator) -> Inputs | None:
    """Return as many as bring the rows to about 20,000, or None for a kind of input that cannot be mixed."""
    count = min(_ENOUGH_ROWS - len(inputs), _MOST_TIMES * len(inputs))
    if count > 0 and inputs.kind == Texts.kind:
        return _spliced(cast(Texts, inputs), count, random)
    if count > 0 and inputs.kind == Features.kind:
        return _swapped(cast(Features, inputs), count, random)
    return None


def _spliced(texts: Texts, count: int, random: np.random.Generator) -> Texts:
    """A stretch of one text's words, in half of the cases followed by a stretch of another's."""
    words = [text.split()[:200] or [""] for text in texts.items]

    def stretch() -> list[str]:
        source = words[random.integers(len(words))]
        length = random.integers(len(source) // 3, len(source)) + 1
        return source[(start := random.integers(len(source) - length + 1)) : start + length]

    count = min(count, int(_MOST_WORDS / np.mean(list(map(len, words)))) + 1)
    return Texts(objects(" ".join(stretch() + (stretch() if random.random() < 0.5 else [])) for _ in range(count)))


def _swapped(table: Features, count: int, random: np.random.Generator) -> Features:
    """Each takes up to half of its columns from another row (Buciluă, Caruana and Niculescu-Mizil, KDD 2006)."""
    if sparse.issparse(table.numbers):
        count = min(count, int(_MOST_CELLS / max(2 * table.numbers.nnz / len(table), 1)) + 1)  # type: ignore[union-attr]
    else:
        count = min(count, _MOST_CELLS // max(table.numbers.shape[1], 1) + 1)
    first, second = (table[random.integers(len(table), size=count)] for _ in range(2))
    shares = random.random(count) / 2
    if sparse.issparse(table.numbers):
        numbers = _thinned(first.numbers, 1 - shares, random).maximum(_thinned(second.numbers, shares, random))
    else:
        numbers = np.where(random.random(first.numbers.shape) < shares[:, None], second.numbers, first.numbers)
    categories = {
        name: np.where(random.random(count) < shares, second.categories[name], values)
        for name, values in first.categories.items()
    }
    return replace(first, numbers=numbers, categories=categories)


def _thinned(cells: sparse.csr_array, kept_shares: np.ndarray, random: np.random.Generator) -> sparse.csr_array:
    cells = cells.copy()
    cells.data *= random.random(cells.nnz) < np.repeat(kept_shares, np.diff(cells.indptr))
    cells.eliminate_zeros()
    return cells
