"""What can be counted of rows, to notice drift: the words and categories that they have, and their numbers."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pandas as pd

from mlx.datasets.modalities.text_copies import words_of

ANY_WORD = ""  # Every text that is not empty has it, so that words are counted among those texts.
WIDE_TABLE = "columns that are not zero"
_CHARACTERS_READ, _LONGEST_WORD = 5000, 30


@dataclass(frozen=True)
class Traits:
    """Some rows' traits, each under the name of its column.

    Attributes:
        words, categories: For each column, the set that each row has.
        numbers: For each column, [rows] with NaN for a gap.
    """

    words: dict[str, list[set[str]]] = field(default_factory=dict)
    categories: dict[str, list[set[str]]] = field(default_factory=dict)
    numbers: dict[str, np.ndarray] = field(default_factory=dict)

    def __or__(self, other: "Traits") -> "Traits":
        return Traits(self.words | other.words, self.categories | other.categories, self.numbers | other.numbers)

    def __bool__(self) -> bool:
        return bool(self.words or self.categories or self.numbers)

    def of_groups(self, sizes: np.ndarray) -> "Traits":
        """Return the traits of runs of so many rows: all their terms, and the means of their numbers."""
        spans, groups = list(pairwise([0, *np.cumsum(sizes)])), np.repeat(np.arange(len(sizes)), sizes)
        words, categories = (
            {name: [set().union(*sets[start:end]) for start, end in spans] for name, sets in columns.items()}
            for columns in (self.words, self.categories)
        )
        means = pd.DataFrame(self.numbers).groupby(groups).mean() if self.numbers else pd.DataFrame()
        return Traits(words, categories, {str(name): column.to_numpy() for name, column in means.items()})

    @property
    def sets(self) -> dict[str, list[set[str]]]:
        return self.words | self.categories


def counted_words(text: str) -> set[str]:
    """Numbers are left out: few say anything, and some say who someone is."""
    words = (word.decode(errors="replace") for word in set(words_of(text[:_CHARACTERS_READ])))
    kept = {word for word in words if len(word) <= _LONGEST_WORD and not any(map(str.isdigit, word))}
    return kept | {ANY_WORD} if text else kept
