"""Rows that are mixed from real ones, so that a teacher can show a student more than a small pool does."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

_MOST_WORDS, _MOST_CELLS = 1_000_000, 30_000_000


def spliced(texts: Iterable[str], count: int, chances: np.ndarray, random: np.random.Generator) -> list[str]:
    """Up to `count` stretches of one text's words, half of which are followed by a stretch of another's."""
    words = [text.split()[:200] or [""] for text in texts]

    def stretch(source: list[str]) -> list[str]:
        length = random.integers(len(source) // 3, len(source)) + 1
        return source[(start := random.integers(len(source) - length + 1)) : start + length]

    count = min(count, int(_MOST_WORDS / (chances @ list(map(len, words)))) + 1)
    pairs = ((words[one], words[other]) for one, other in random.choice(len(words), (count, 2), p=chances))
    return [" ".join(stretch(one) + (stretch(other) if random.random() < 0.5 else [])) for one, other in pairs]


def most_mixed_rows(numbers: Any) -> int:
    """How many rows like these fit in memory."""
    width = 2 * numbers.nnz / numbers.shape[0] if sparse.issparse(numbers) else numbers.shape[1]
    return int(_MOST_CELLS / max(width, 1)) + 1


def swapped(first: Any, second: Any, shares: np.ndarray, random: np.random.Generator) -> Any:
    """`first`, with each row's share of its cells from `second` (Buciluă, Caruana and Niculescu-Mizil, KDD 2006)."""
    if sparse.issparse(first):
        return _thinned(first, 1 - shares, random).maximum(_thinned(second, shares, random))
    return np.where((shares > random.random(first.shape).T).T, second, first)


def _thinned(cells: sparse.csr_array, kept_shares: np.ndarray, random: np.random.Generator) -> sparse.csr_array:
    cells = cells.copy()
    cells.data *= random.random(cells.nnz) < np.repeat(kept_shares, np.diff(cells.indptr))
    cells.eliminate_zeros()
    return cells
