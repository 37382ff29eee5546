"""Following a hierarchy among a row's entries, which are all the labels or a shortlist."""

import numpy as np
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
        # Going level by level visits each edge once, but ONNX has no operator for it.
        self.edges = hierarchy.edges if columns is None and not torch.compiler.is_exporting() else None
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
        if self.edges is not None:
            return _passed(values, [(parents, children) for children, parents in self.edges], "amin")
        for places in self.steps:
            values = values.minimum(values.gather(1, places))
        return values

    def raised(self, values: Tensor) -> Tensor:
        """Return each entry's value, or the highest of its descendants' if that is higher."""
        if self.edges is not None:
            return _passed(values, self.edges[::-1], "amax")
        for places in self.steps:
            values = values.scatter_reduce(1, places, values, "amax")
        return values

    def closed(self, chosen: Tensor) -> Tensor:
        """Return the chosen entries with their ancestors. An orphan cannot bring them, so it is not chosen."""
        if self.edges is not None:
            return self.raised(chosen.to(torch.uint8)).bool()
        chosen = chosen if self.orphans is None else chosen & ~self.orphans
        for places in self.steps:
            chosen = chosen.float().scatter_add(1, places, chosen.float()) > 0
        return chosen


def _passed(values: Tensor, edges: list[tuple[np.ndarray, np.ndarray]], reduction: str) -> Tensor:
    """Pass [rows, labels] along each group of edges in turn, from their first ends to their second."""
    by_label = values.T.clone(memory_format=torch.contiguous_format)
    for ends in edges:
        sources, targets = (torch.as_tensor(end, device=values.device) for end in ends)
        by_label.scatter_reduce_(0, targets[:, None].expand(-1, len(values)), by_label[sources], reduction)
    return by_label.T.contiguous()
