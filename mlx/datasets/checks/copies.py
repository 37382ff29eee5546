"""Rows that are copies of each other. They are given as codes, [rows], which copies share; -1 is an empty input."""

import hashlib
from collections.abc import Hashable, Iterable

import numpy as np
from scipy import sparse

MOST_SHARE_OF_COPIES = 0.1  # New rows are expected to repeat an input that is commoner than this.
_FEWEST_DISTINCT_INPUTS = 20
_FEWEST_ROWS_OF_A_COMMON_INPUT = 5
_FEWEST_GROUPS, _LARGEST_GROUP = 5, 0.5


def digest(content: bytes) -> bytes:
    """Return a short hash, which is empty for an empty content."""
    return content and hashlib.blake2b(content, digest_size=12).digest()


def concatenated(contents: Iterable[bytes]) -> bytes:
    """Join contents, each after its length, so that no other contents give the same bytes."""
    return b"".join(b"%d:%b" % (len(content), content) for content in contents)


def codes_of(keys: Iterable[Hashable]) -> np.ndarray:
    """Number the keys in order of appearance. An empty one gets -1."""
    numbers: dict[Hashable, int] = {}
    return np.fromiter((numbers.setdefault(key, len(numbers)) if key else -1 for key in keys), int)


def first_rows(*groupings: np.ndarray) -> np.ndarray:
    """Return for each row the first one that a chain of shared codes, in any of the groupings, connects it to."""
    rows, links = np.arange(len(groupings[0])), []
    for codes in groupings:
        _, firsts, place = np.unique(codes, return_index=True, return_inverse=True)
        links.append(np.where(codes < 0, rows, firsts[place]))
    return links[0] if len(links) == 1 else linked(len(rows), np.tile(rows, len(links)), np.concatenate(links))


def linked(count: int, ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return for each of `count` items the first one that a chain of these pairs connects it to."""
    from scipy.sparse.csgraph import connected_components  # Slow to import, since it brings scipy.linalg.

    graph = sparse.coo_array((np.ones(len(ones), bool), (ones, others)), shape=(count, count))
    return first_rows(connected_components(graph, directed=False)[1])


def are_common(codes: np.ndarray) -> np.ndarray:
    """Return [rows] whether an input is empty, or so common that new rows will repeat it, as "thanks" is."""
    sizes = np.bincount(codes + 1)
    is_common = sizes >= _FEWEST_ROWS_OF_A_COMMON_INPUT
    if np.count_nonzero(sizes) >= _FEWEST_DISTINCT_INPUTS:
        is_common &= sizes > MOST_SHARE_OF_COPIES * len(codes)
    return (codes < 0) | is_common[codes + 1]


def can_be_split(codes: np.ndarray) -> bool:
    """Whether groups with these codes are many and small enough to make folds of."""
    sizes = np.bincount(first_rows(codes))
    return bool(np.count_nonzero(sizes) >= _FEWEST_GROUPS and sizes.max() <= _LARGEST_GROUP * len(codes))
