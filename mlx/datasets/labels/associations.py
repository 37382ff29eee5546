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
        support: The number of rows in which it holds.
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
    is_new = ~np.eye(len(columns), dtype=bool)
    if hierarchy:
        is_new = hierarchy.ancestors[columns][:, columns].toarray() == 0
    is_new &= is_new.T
    found = []
    for relation, support, chance in [(IMPLIES, both, 1 - priors), (EXCLUDES, judged - both, priors)]:
        exceptions, by_chance = judged - support, judged * chance
        holds = is_new & (support >= LEAST_SUPPORT) & (support >= _LEAST_CONFIDENCE[relation] * judged)
        holds &= (by_chance >= LEAST_SUPPORT - 1) & (exceptions <= _MOST_SHARE_OF_CHANCE * by_chance)
        if relation == EXCLUDES:  # It goes both ways, so one direction is enough.
            holds &= ~np.triu(holds & holds.T).T
        found += [
            Association(int(columns[i]), relation, int(columns[j]), int(support[i, j]), support[i, j] / judged[i, j])
            for i, j in np.argwhere(holds)
        ]
    return sorted(found, key=lambda rule: (rule.relation != IMPLIES, -rule.confidence, -rule.support))


def mined_hierarchy(labels: Labels) -> dict[str, list[str]]:
    """Return the children of every label by the implications without an exception, or nothing if there are none.

    Of two labels that always go together, the commoner or earlier one is the parent. Shortcuts are left out.
    """
    names, rank = labels.names, np.argsort(np.argsort(-labels.positive_counts, kind="stable"))
    certain = [rule for rule in associations(labels) if rule.relation == IMPLIES and rule.confidence == 1]
    parents = {name: set(above) for name, above in labels.space.parents.items()}
    for rule in (rule for rule in certain if rank[rule.second] < rank[rule.first]):
        if names[rule.first] not in labels.space.parents.get(names[rule.second], ()):
            parents.setdefault(names[rule.first], set()).add(names[rule.second])
    children: dict[str, list[str]] = {name: [] for name in names}
    for child, above in parents.items():
        for parent in above.difference(*(parents.get(name, ()) for name in above)):
            children[parent].append(child)
    return {name: below for name, below in children.items() if below or name not in parents} if certain else {}
