"""What a label matrix looks like."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mlx.datasets.labels import Labels

FEW_POSITIVES = 5


@dataclass(frozen=True)
class Statistics:
    """`imbalance` holds, for each label that has both classes, the larger class over the smaller."""

    rows: int
    labels: int
    cardinality: float
    density: float
    distinct_sets: int
    rows_without_labels: int
    unknown_share: float
    imbalance: np.ndarray
    no_positives: list[str]
    few_positives: list[str]


def describe(labels: Labels) -> Statistics:
    positive = labels.positive.sorted_indices()
    counts, known = labels.positive_counts, labels.known_counts
    smaller = np.minimum(counts, known - counts)
    return Statistics(
        rows=len(labels),
        labels=len(labels.names),
        cardinality=float(counts.sum() / len(labels)),
        density=float(counts.sum() / max(known.sum(), 1)),
        distinct_sets=len({row.tobytes() for row in np.split(positive.indices, positive.indptr[1:-1])}),
        rows_without_labels=int((np.diff(positive.indptr) == 0).sum()),
        unknown_share=float(1 - known.mean() / len(labels)),
        imbalance=(known - smaller)[smaller > 0] / smaller[smaller > 0],
        no_positives=[labels.names[j] for j in np.flatnonzero(counts == 0)],
        few_positives=[labels.names[j] for j in np.flatnonzero((counts > 0) & (counts < FEW_POSITIVES))],
    )


def commonest_pairs(labels: Labels, most: int) -> list[tuple[str, str, int]]:
    """The pairs of labels that share the most rows, with that number."""
    positive = labels.positive
    together = sparse.triu(positive.T @ positive, k=1, format="coo")
    top = np.argsort(-together.data, kind="stable")[:most]
    return [(labels.names[together.row[i]], labels.names[together.col[i]], int(together.data[i])) for i in top]
