"""What a model's training data had of each label."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mlx.datasets import Labels
from mlx.datasets.checks.leaks import without_negatives


@dataclass(frozen=True)
class Support:
    """The size of the training data, each label's number of positives in it, and the labels that had no negative.

    The `unseen` labels had no known cell, and go by their descriptions.
    """

    rows: int
    positives: list[int]
    without_negatives: list[int] = field(default_factory=list)
    unseen: Sequence[int] = ()

    @classmethod
    def of(cls, labels: Labels) -> "Support":
        unseen = np.flatnonzero((labels.known_counts == 0) & np.isin(labels.names, [*labels.space.descriptions]))
        return cls(len(labels), labels.positive_counts.tolist(), without_negatives(labels).tolist(), unseen.tolist())

    def with_earlier(self, earlier: "Support", kept: list[int]) -> "Support":
        """Return it with what an earlier model's training data had of the `kept` labels."""
        positives = [earlier.positives[label] if label in kept else own for label, own in enumerate(self.positives)]
        lists = [(self.without_negatives, earlier.without_negatives), (self.unseen, earlier.unseen)]
        joined = (sorted({*own}.difference(kept) | {*old}.intersection(kept)) for own, old in lists)
        return Support(max(self.rows, earlier.rows), positives, *joined)
