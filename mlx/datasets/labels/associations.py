"""Association rules among labels (Agrawal, Imielinski and Swami, SIGMOD 1993), over the cells that are known."""

from typing import NamedTuple

import numpy as np

from mlx.datasets.labels import Labels
from mlx.datasets.labels.hierarchy import Hierarchy

IMPLIES, EXCLUDES = "implies", "excludes"
LEAST_SUPPORT = 5
_LEAST_CONFIDENCE = {IMPLIES: 0.9, EXCLUDES: 0.99}
_MOST_LABELS = 1000  # The commonest.
_MOST_SHARE_OF_CHANCE = 0.5


class Association(NamedTuple):
    """Rows with the label `first` have the label `second`, or lack it. Both are columns.

    Attributes:
        support: The rows that bear it out.
        confidence: Their share of the rows that have `first`, and for which `second` is known.
    """

    first: int
    relation: str
    second: int
    support: int
    confidence: float


def associations(labels: Labels) -> list[Association]:
    """Return the rules that chance would not give, surest first, without those that a hierarchy states already."""
    columns = np.argsort(-labels.positive_counts, kind="stable")[:_MOST_LABELS]
    positive, unknown, priors = labels.positive[:, columns], labels.unknown[:, columns], labels.priors()[columns]
    both, counts = (positive.T @ positive).toarray(), positive.sum(axis=0)
    judged = counts[:, None] - (positive.T @ unknown).toarray()
    hierarchy = Hierarchy.of(labels.space)
    is_new = ~(
        hierarchy.ancestors[columns][:, columns].toarray() > 0 if hierarchy else np.eye(len(columns), dtype=bool)
    )
    is_new &= is_new.T
    found = []
    for relation, support, chance in [(IMPLIES, both, 1 - priors), (EXCLUDES, judged - both, priors)]:
        exceptions, by_chance = judged - support, judged * chance
        holds = is_new & (support >= LEAST_SUPPORT) & (support >= _LEAST_CONFIDENCE[relation] * judged)
        holds &= (by_chance >= LEAST_SUPPORT - 1) & (exceptions <= _MOST_SHARE_OF_CHANCE * by_chance)
        holds &= ~np.triu(holds & holds.T).T if relation == EXCLUDES else True  # It goes both ways.
        found += [
            Association(int(columns[i]), relation, int(columns[j]), int(support[i, j]), support[i, j] / judged[i, j])
            for i, j in np.argwhere(holds)
        ]
    return sorted(found, key=lambda own: (own.relation != IMPLIES, -own.confidence, -own.support))


def mined_hierarchy(labels: Labels) -> dict[str, list[str]]:
    """Return the children of every label by the implications without an exception, or nothing if there are none.

    Of two labels that always go together, the commoner or earlier one is the parent. Shortcuts are left out.
    """
    names, rank = labels.names, np.argsort(np.argsort(-labels.positive_counts, kind="stable"))
    certain = [own for own in associations(labels) if own.relation == IMPLIES and own.confidence == 1]
    parents = {name: set(own) for name, own in labels.space.parents.items()}
    for own in (own for own in certain if rank[own.second] < rank[own.first]):
        if names[own.first] not in labels.space.parents.get(names[own.second], ()):
            parents.setdefault(names[own.first], set()).add(names[own.second])
    children: dict[str, list[str]] = {name: [] for name in names}
    for child, above in parents.items():
        for parent in above.difference(*(parents.get(name, ()) for name in above)):
            children[parent].append(child)
    return {name: own for name, own in children.items() if own or name not in parents} if certain else {}
