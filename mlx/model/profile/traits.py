"""What can be counted of rows: the words and categories that they have, and the numbers that describe them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self, cast

import numpy as np
from scipy import sparse

from mlx.datasets import Combined, Features, Inputs, Texts
from mlx.datasets.labels.space import name_key
from mlx.datasets.modalities.text_copies import words_of

_MOST_NUMBERS, _CHARACTERS_READ, _LONGEST_WORD = 1000, 5000, 30
_MOST_COUNTED = 100_000
ANY_WORD = ""  # Every text that is not empty has it, so that words are counted among those texts.
WIDE_TABLE = "columns that are not zero"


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

    @classmethod
    def of(cls, inputs: Inputs) -> Self:
        found = cls()
        for name, part in (inputs.each_input() if inputs.kind == Combined.kind else {inputs.kind: inputs}).items():
            if part.kind == Texts.kind:
                texts = [text or "" for text in cast(Texts, part).items]
                found.words[name] = list(map(_words, texts))
                found.numbers[f"length of {name}"] = np.array([len(text) or np.nan for text in texts], np.float32)
            elif part.kind == Features.kind:
                found._add_table(cast(Features, part))
        return found

    def _add_table(self, table: Features) -> None:
        """Dates are left out, since they always move."""
        self.categories.update({name: [{name_key(cell)} for cell in cells] for name, cells in table.categories.items()})
        self.categories.update(
            {name: [set(map(name_key, cell)) for cell in own.cells] for name, own in table.lists.items()}
        )
        if len(table.names) > _MOST_NUMBERS:
            cells = sparse.csr_array(table.numbers)
            self.categories[WIDE_TABLE] = [
                {table.names[j] for j in row} for row in np.split(cells.indices, cells.indptr[1:-1])
            ]
            return
        spellings = (table.spellings or {}).items()
        dates = {part for name, spelling in spellings if spelling.date_parts for part in spelling.features(name)}
        columns = zip(table.names, sparse.csr_array(table.numbers).toarray().T, strict=True)
        self.numbers.update({name: values for name, values in columns if name not in dates})

    @property
    def sets(self) -> dict[str, list[set[str]]]:
        return self.words | self.categories


def _words(text: str) -> set[str]:
    """Numbers are left out: few say anything, and some say who someone is."""
    words = (word.decode(errors="replace") for word in set(words_of(text[:_CHARACTERS_READ])))
    kept = {word for word in words if len(word) <= _LONGEST_WORD and not any(map(str.isdigit, word))}
    return kept | {ANY_WORD} if text else kept


@dataclass
class Tally:
    """How many rows have each trait. It adds up over the parts of a file.

    Attributes:
        terms: For each column of words or categories, the rows that have each.
        below: For each number, the rows at or below each of its cuts, and then those without a value.
        fired: The rows that were given each label.
    """

    rows: int = 0
    terms: dict[str, Counter[str]] = field(default_factory=dict)
    below: dict[str, np.ndarray] = field(default_factory=dict)
    fired: Counter[str] = field(default_factory=Counter)
    unfamiliar: int = 0

    def add(self, other: "Tally") -> None:
        self.rows, self.unfamiliar = self.rows + other.rows, self.unfamiliar + other.unfamiliar
        self.fired.update(other.fired)
        self.below |= {name: self.below.get(name, 0) + counts for name, counts in other.below.items()}
        for name, counts in other.terms.items():
            self.terms.setdefault(name, Counter()).update(counts)
            if len(self.terms[name]) > 2 * _MOST_COUNTED:  # The rarest go, so that memory stays bounded.
                self.terms[name] = Counter(dict(self.terms[name].most_common(_MOST_COUNTED)))


def counted(sets: Iterable[set[str]]) -> Counter[str]:
    return Counter(term for own in sets for term in own)


def counts_below(values: np.ndarray, cuts: Iterable[float]) -> np.ndarray:
    return np.array([*((values <= np.float32(cut)).sum() for cut in cuts), np.isnan(values).sum()])
