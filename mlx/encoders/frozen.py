"""What a run computes once and keeps: a frozen encoder's outputs, and decoded inputs."""

import hashlib
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

from mlx.base.distributed import distributed_map, from_all, from_main, is_together
from mlx.base.hardware import Inference, batch_multiple
from mlx.datasets import Inputs
from mlx.datasets.dataset import digests
from mlx.encoders.base import Batch, Encoder, Encoding, Prepared, on_device
from mlx.encoders.scratch import RowCache, scratch_array

log = logging.getLogger(__name__)

_USUAL_CACHE_BYTES = 32e9
_LARGEST_HALF = 6e4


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
                padded = np.full(len(source), encoding.tokens.shape[1])
                self.lengths = padded if source.lengths is None else source.lengths
                self.starts = np.cumsum(self.lengths) - self.lengths
                self.tokens = scratch_array((int(self.lengths.sum()), width), np.float16)
            real = encoding.tokens[encoding.mask].clamp(-_LARGEST_HALF, _LARGEST_HALF)
            self.tokens[self._cells(rows)[0]] = real.half().cpu().numpy()

    def __len__(self) -> int:
        return len(self.pooled)

    def vectors(self) -> dict[str, Any]:
        return {"": self.pooled}

    def _cells(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the places of these rows' tokens in `tokens`, and the mask [rows, longest] of the real ones."""
        assert self.lengths is not None
        steps = np.arange(self.lengths[rows].max())
        mask = steps < self.lengths[rows, None]
        return (self.starts[rows, None] + steps)[mask], mask

    def batch(self, rows: np.ndarray, augmentation_seed: tuple[int, ...] | None = None) -> Batch:
        batch = {"pooled": torch.from_numpy(np.asarray(self.pooled[rows]))}
        if self.tokens is not None:
            cells, mask = self._cells(rows)
            padded = np.zeros(mask.shape, int)
            padded[mask] = cells
            tokens = np.asarray(self.tokens[padded])
            tokens[~mask] = 0
            batch |= {"tokens": torch.from_numpy(tokens), "mask": torch.from_numpy(mask)}
        return batch


class EncodingCache:
    """Runs frozen encoders, and can keep their outputs for later runs on the same rows.

    It also holds the disk budget for inputs that are decoded in the first epoch and kept for the others.

    Args:
        recipe: The encoder's class and options, as plain data.
        with_tokens: Also keep the tokens, for a head that attends over them.
        store: Where the outputs are kept, under a key of all that decides them. None keeps nothing.
        progress: Called with the numbers of rows done and in all.
        inference: How frozen encoders run.
        gigabytes: The budget; by default 32, or half of the free space in the temporary folder if that is less.
    """

    def __init__(
        self,
        device: torch.device,
        recipe: object = None,
        with_tokens: bool = False,
        store: dict[str, Encodings] | None = None,
        progress: Callable[[int, int], None] = lambda done, total: None,
        inference: Inference | None = None,
        gigabytes: float | None = None,
    ) -> None:
        self.device, self.recipe, self.with_tokens = device, recipe, with_tokens
        self.store, self.progress, self.inference = store, progress, inference or Inference()
        self.gigabytes, self.taken_bytes = gigabytes, 0
        self.name_vectors: dict[str, Any] | None = None  # The labels' names, encoded once for all members.

    def for_label_texts(self) -> "EncodingCache":
        """Return a cache for a few short texts, which keeps no tokens and reports no progress."""
        return EncodingCache(self.device, inference=self.inference)

    def row_cache(self, rows: int, row_bytes: int, what: str) -> RowCache | None:
        """Return a cache for as many of the rows as the rest of the budget allows, or None if that is none."""
        folder = tempfile.gettempdir()
        if self.gigabytes is None:
            usual = min(_USUAL_CACHE_BYTES, shutil.disk_usage(folder).free / 2) / 1e9
            self.gigabytes = from_main(lambda: usual) if is_together() else usual
        kept = min(rows, int(self.gigabytes * 1e9 - self.taken_bytes) // row_bytes) if hasattr(os, "preadv") else 0
        self.taken_bytes += kept * row_bytes
        if kept < rows or kept * row_bytes > 1e9:
            log.info(
                f"{kept:,} of {rows:,} decoded {what} will be kept in {folder}, in {kept * row_bytes / 1e9:.1f} GB; "
                f"the budget is trainer.cache_gb={self.gigabytes:.3g}"
            )
        return RowCache(kept, row_bytes) if kept else None

    def encodings(self, encoder: Encoder, inputs: Inputs) -> Encodings:
        if self.store is None:
            return self._computed(encoder, inputs)
        if (key := self._key(encoder, inputs)) not in self.store:
            self.store[key] = self._computed(encoder, inputs)
        return self.store[key]

    def _key(self, encoder: Encoder, inputs: Inputs) -> str:
        decisive = (self.recipe, self.with_tokens, self.inference.precision, inputs.kind, digests(inputs))
        digest = hashlib.sha256(repr((decisive, encoder.has_instances)).encode())
        for tensor in encoder.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()

    def _computed(self, encoder: Encoder, inputs: Inputs) -> Encodings:
        prepared = encoder.prepare(inputs)
        encoder.to(self.device).eval()
        size = self.inference.rows_at_once(encoder.scoring_rows * batch_multiple(self.device))
        batches = prepared.like_lengths(np.arange(len(prepared)), size)

        def encoded(rows: np.ndarray) -> Encoding:
            with torch.no_grad(), self.inference.autocast(self.device):
                encoding = encoder(on_device(prepared.batch(rows), self.device)).float(self.with_tokens)
            return Encoding._make(None if part is None else part.cpu() for part in encoding)

        def with_progress() -> Iterator[tuple[np.ndarray, Encoding]]:
            done = 0
            for rows, encoding in zip(batches, distributed_map(encoded, batches), strict=True):
                self.progress(done := done + len(rows), len(prepared))
                yield rows, encoding

        encodings = Encodings(prepared, with_progress(), encoder.width)
        if prepared.skipped is not None:
            encodings.skipped = np.any(from_all(prepared.skipped) if is_together() else [prepared.skipped], axis=0)
        return encodings
