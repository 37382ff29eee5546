"""Carrying what is known of each label from one list of labels over to another."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from mlx.base.errors import require


class LabelMap(NamedTuple):
    """The labels that two lists share: their columns in the old list, and in the new one."""

    old: Tensor
    new: Tensor

    @classmethod
    def of(cls, old_columns: np.ndarray) -> Self:
        """Take each new label's column in the old list, or -1, as `LabelSpace.positions` gives them."""
        return cls(torch.from_numpy(old_columns[old_columns >= 0]), torch.from_numpy(np.flatnonzero(old_columns >= 0)))

    def copy(self, target: Tensor, source: Tensor, *axes: int) -> None:
        """Copy the shared labels' entries along `axes`, and all entries along the others."""
        sizes = [[size for axis, size in enumerate(part.shape) if axis not in axes] for part in (target, source)]
        require(sizes[0] == sizes[1], "its weights do not fit a head with these options")
        places = [self.new if axis in axes else torch.arange(size) for axis, size in enumerate(target.shape)]
        for axis in axes:
            source = source.index_select(axis, self.old)
        if axes:
            target[torch.meshgrid(*places, indexing="ij")] = source
        else:
            target.copy_(source)

    def remapped(self, by_label: np.ndarray, count: int, filling: float) -> np.ndarray:
        """Return [..., old labels] as [..., `count` new labels], with `filling` for the labels that are not shared."""
        values = np.full((*by_label.shape[:-1], count), filling, by_label.dtype)
        values[..., self.new.numpy()] = by_label[..., self.old.numpy()]
        return values
