"""A frozen encoder's outputs, computed once and then served in its place."""

from collections.abc import Iterable

import numpy as np
import torch

from mlx.encoders.base import Batch, Encoding, Prepared
from mlx.encoders.scratch import scratch_array


class Encodings(Prepared):
    """A batch holds the fields of `Encoding`. Tokens are kept in half precision, without their padding."""

    def __init__(self, source: Prepared, encodings: Iterable[tuple[np.ndarray, Encoding]], width: int) -> None:
        self.pooled = scratch_array((len(source), width), np.float32)
        self.tokens: np.ndarray | None = None
        for rows, encoding in encodings:
            self.pooled[rows] = encoding.pooled.cpu().numpy()
            if encoding.tokens is None or encoding.mask is None:
                continue
            if self.tokens is None:
                self.lengths = (
                    np.full(len(source), encoding.tokens.shape[1]) if source.lengths is None else source.lengths
                )
                self.starts = np.cumsum(self.lengths) - self.lengths
                self.tokens = scratch_array((int(self.lengths.sum()), width), np.float16)
            self.tokens[self._cells(rows)[0]] = encoding.tokens[encoding.mask].clamp(-6e4, 6e4).cpu().numpy()

    def __len__(self) -> int:
        return len(self.pooled)

    def _cells(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert self.lengths is not None
        steps = np.arange(self.lengths[rows].max())
        mask = steps < self.lengths[rows, None]
        return (self.starts[rows, None] + steps)[mask], mask

    def batch(self, rows: np.ndarray, noise: tuple[int, ...] | None = None) -> Batch:
        batch = {"pooled": torch.from_numpy(np.asarray(self.pooled[rows]))}
        if self.tokens is not None:
            cells, mask = self._cells(rows)
            tokens = np.zeros((*mask.shape, self.tokens.shape[1]), np.float16)
            tokens[mask] = self.tokens[cells]
            batch |= {"tokens": torch.from_numpy(tokens), "mask": torch.from_numpy(mask)}
        return batch


class Replay(torch.nn.Module):
    """Stands in for the frozen encoder while the heads train on `Encodings`."""

    scoring_rows = 256

    def forward(self, batch: Batch) -> Encoding:
        return Encoding(**batch)
