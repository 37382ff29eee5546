"""The cached output of a backbone's frozen front."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mlx.base.hardware import to_device
from mlx.encoders.base import Batch, Prepared
from mlx.encoders.scratch import scratch_array

FRONT = "front"  # Its key in a batch.


class FrontTable:
    """The front's output for each row of one view, in half precision and without padding.

    Args:
        lengths: [rows], if the outputs are [batch, length, width] and padded.
        shape: Of one row's output, or with `lengths` of one token's.
        device: Where to keep it. On the CPU, a large table lies in a temporary file.
    """

    def __init__(
        self, rows: int, lengths: np.ndarray | None, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
    ) -> None:
        self.lengths, self.starts = lengths, np.arange(rows) if lengths is None else np.cumsum(lengths) - lengths
        shape = (rows if lengths is None else int(lengths.sum()), *shape)
        if device.type == "cpu":  # NumPy has no bfloat16.
            self.values = torch.from_numpy(scratch_array(shape, np.int16)).view(dtype)
        else:
            self.values = torch.empty(shape, dtype=dtype, device=device)

    def fill(self, outputs: Iterable[tuple[np.ndarray, Tensor]]) -> None:
        for rows, output in outputs:
            places, output = self._places(rows, output.shape[1]), output.to(self.values.device)
            if self.lengths is not None:
                is_real = np.arange(output.shape[1]) < self.lengths[rows, None]
                places, output = places[is_real], output.flatten(0, 1)[self._index(np.flatnonzero(is_real))]
            self.values[self._index(places)] = output

    def take(self, rows: np.ndarray, length: int) -> Tensor:
        """Return the rows' outputs. Those with lengths are padded to `length`, by repeating their last token."""
        return self.values[self._index(self._places(rows, length))]

    def _places(self, rows: np.ndarray, length: int) -> np.ndarray:
        if self.lengths is None:
            return rows
        return self.starts[rows, None] + np.minimum(np.arange(length), self.lengths[rows, None] - 1)

    def _index(self, places: np.ndarray) -> Tensor:
        return to_device(torch.tensor(places), self.values.device)


class Fronts(Prepared):
    """A batch has `front`, which for texts joins their tokens, and for images takes the place of their pixels.

    Args:
        views: The plain view, and any augmented ones, which the epochs take in turn. With none, a batch is that of
            `source`, and the front runs again.
        pooled: [rows, width], the vectors of the backbone as it was pretrained, if a member learns from those.
    """

    def __init__(self, source: Prepared, views: list[FrontTable], pooled: np.ndarray | None = None) -> None:
        self.source, self.views, self.pooled = source, views, pooled
        self.lengths, self.skipped = source.lengths, source.skipped
        self.reads_files = source.reads_files and not views
        self.is_on_device = any(not view.values.is_cpu for view in views)

    def __len__(self) -> int:
        return len(self.source)

    def vectors(self) -> dict[str, Any]:
        return {} if self.pooled is None else {"": self.pooled}

    def batch(self, rows: np.ndarray, augmentation_seed: tuple[int, ...] | None = None) -> Batch:
        batch = {} if self.views and self.lengths is None else self.source.batch(rows, augmentation_seed)
        if self.views:
            epoch = augmentation_seed[1] if augmentation_seed else 0
            length = max((tensor.shape[1] for tensor in batch.values()), default=0)
            batch[FRONT] = self.views[epoch % len(self.views)].take(rows, length)
        if self.pooled is not None and augmentation_seed is None:
            batch["pooled"] = torch.from_numpy(np.asarray(self.pooled[rows]))
        return batch
