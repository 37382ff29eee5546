"""The labels that a model can give."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from mlx.base.errors import listing, require


def name_key(name: str) -> str:
    """A name without case, outer spaces or choice of Unicode form. Labels and columns are compared by this key."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def loose_key(name: str) -> str:
    """A name without punctuation or leading zeros either. Two names that share it are likely one, spelled two ways."""
    return re.sub(r"[\W_]+", "", name_key(name)).lstrip("0") or name_key(name)


class LabelSpace(list[str]):
    """The label names in the order of the score columns. It is a list of them, and knows more about each.

    Attributes:
        parents: The parents of each label that has any.
        descriptions: The text that describes a label, for those that have one.
        unlisted: The labels that count as unknown when a file omits them, as they did in the training file.
        former: Each name that a label had before, with its present one, or with None if it was retired.
    """

    def __init__(
        self,
        names: Iterable[str] = (),
        parents: Mapping[str, Sequence[str]] | None = None,
        descriptions: Mapping[str, str] | None = None,
        unlisted: Iterable[str] = (),
        former: Mapping[str, str | None] | None = None,
    ) -> None:
        super().__init__(names)
        self.parents = {name: list(above) for name, above in (parents or {}).items()}
        self.descriptions, self.unlisted = dict(descriptions or {}), list(unlisted)
        self.former = dict(former or {})

    @classmethod
    def of(cls, names: Iterable[str]) -> Self:
        return names if isinstance(names, cls) else cls(names)

    def positions(self, names: Iterable[str]) -> np.ndarray:
        """Return the column of each of `names`, compared by `name_key`, or -1 for a name that is not a label."""
        column_of = {name_key(name): column for column, name in enumerate(self)}
        return np.array([column_of.get(name_key(name), -1) for name in names], int)

    def unknown_names(self, names: Sequence[str]) -> list[str]:
        """Return those of `names` that are not labels here."""
        return [name for name, column in zip(names, self.positions(names), strict=True) if column < 0]

    def leaves(self) -> list[str]:
        """Return the labels that are no label's parent."""
        inner = {parent for above in self.parents.values() for parent in above}
        return [name for name in self if name not in inner]

    def in_words(self) -> list[str]:
        """Return each label's name as plain words: "money-fx" as "money fx", and "LateFee" as "Late Fee"."""
        return [re.sub(r"[-_/.:|]+|(?<=[a-z])(?=[A-Z])", " ", name).strip() for name in self]

    def texts(self) -> list[str]:
        """Return each label's name in words, followed by any description. A name that is mostly digits is left out."""
        texts = []
        for name, words in zip(self, self.in_words(), strict=True):
            is_readable = sum(map(str.isalpha, words)) >= max(sum(map(str.isdigit, words)), 1)
            description = self.descriptions.get(name)
            is_repeat = is_readable and description == name
            texts.append(": ".join(filter(None, [words if is_readable else "", None if is_repeat else description])))
        return texts

    def state(self) -> dict[str, Any]:
        return {
            "names": list(self),
            "parents": self.parents,
            "descriptions": self.descriptions,
            "unlisted": self.unlisted,
            "former": self.former,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        space = cls(**state)
        repeated = [name for name, count in Counter(map(name_key, space)).items() if count > 1]
        require(not repeated, f"is damaged: its labels repeat {listing(repeated)}")
        mentioned = [*space.parents, *space.descriptions, *(name for above in space.parents.values() for name in above)]
        unknown = space.unknown_names(mentioned)
        require(not unknown, f"is damaged: {listing(unknown)} has a place or a description, but is not a label")
        return space
