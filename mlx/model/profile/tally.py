"""How many rows have each trait."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

_MOST_COUNTED = 100_000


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
