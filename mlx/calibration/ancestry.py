"""Following a hierarchy among a row's entries, which are all the labels or a shortlist."""

import torch
from torch import Tensor

from mlx.datasets.labels.hierarchy import Hierarchy


class Ancestry:
    """Where each entry's parents lie in its row.

    Args:
        scores, columns: As in `Scored`.

    Attributes:
        steps: [rows, entries] places each. Followed in turn, they lead from every entry to each listed ancestor.
        orphans: For a shortlist, [rows, entries] true where it lacks one of an entry's ancestors.
    """

    def __init__(self, hierarchy: Hierarchy, scores: Tensor, columns: Tensor | None) -> None:
        parents, depth = torch.as_tensor(hierarchy.parents, device=scores.device), int(hierarchy.levels.max() - 1)
        self.orphans: Tensor | None = None
        if columns is None:
            self.steps = [places.expand(scores.shape[0], -1) for places in parents] * depth
            return
        matches = [parent[columns][..., None] == columns[:, None] for parent in parents]
        itself = torch.arange(columns.shape[1], device=scores.device)
        self.steps = [match.int().argmax(dim=2).where(match.any(dim=2), itself) for match in matches] * depth
        is_whole = torch.stack([match.any(dim=2) for match in matches]).all(dim=0)
        self.orphans = self.capped(is_whole.float()) == 0

    def capped(self, values: Tensor) -> Tensor:
        """Return each entry's value, or the lowest of its ancestors' if that is lower."""
        for places in self.steps:
            values = values.minimum(values.gather(1, places))
        return values

    def raised(self, values: Tensor) -> Tensor:
        """Return each entry's value, or the highest of its descendants' if that is higher."""
        for places in self.steps:
            values = values.scatter_reduce(1, places, values, "amax")
        return values

    def closed(self, chosen: Tensor) -> Tensor:
        """Return the chosen entries with their ancestors. An orphan cannot bring them, so it is not chosen."""
        chosen = chosen if self.orphans is None else chosen & ~self.orphans
        for places in self.steps:
            chosen = chosen.float().scatter_add(1, places, chosen.float()) > 0
        return chosen
