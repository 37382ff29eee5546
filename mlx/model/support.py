"""What a model's training data had of each label."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mlx.datasets import Labels
from mlx.datasets.checks.leaks import without_negatives


@dataclass(frozen=True)
class Support:
    """The size of the training data, each label's number of positives in it, and the labels that had no negative.

    Attributes:
        unseen: The labels that had no known cell, and go by their descriptions.
        kept: The labels that stayed as they were in the init model. Their counts are that model's.
    """

    rows: int
    positives: list[int]
    without_negatives: list[int] = field(default_factory=list)
    unseen: Sequence[int] = ()
    kept: Sequence[int] = ()

    @classmethod
    def of(cls, labels: Labels) -> "Support":
        unseen = np.flatnonzero((labels.known_counts == 0) & np.isin(labels.names, [*labels.space.descriptions]))
        return cls(len(labels), labels.positive_counts.tolist(), without_negatives(labels).tolist(), unseen.tolist())

    def with_earlier(self, earlier: "Support", kept: list[int]) -> "Support":
        """Return it with what an earlier model's training data had of the `kept` labels."""
        positives = np.array(self.positives)
        positives[kept] = np.array(earlier.positives)[kept]
        lists = [(self.without_negatives, earlier.without_negatives), (self.unseen, earlier.unseen)]
        lacking_negatives, unseen = (sorted({*new}.difference(kept) | {*old}.intersection(kept)) for new, old in lists)
        return Support(max(self.rows, earlier.rows), positives.tolist(), lacking_negatives, unseen, kept)

    def with_rows(self, labels: Labels, updated: np.ndarray) -> "Support":
        """Return it with further rows, which have taught the `updated` labels."""
        positives = np.array(self.positives)
        positives[updated] += labels.positive_counts[updated]
        return replace(self, rows=self.rows + len(labels), positives=positives.tolist())
