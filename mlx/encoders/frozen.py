"""What a run computes once and keeps: the outputs of a frozen encoder or front, and decoded inputs."""

import hashlib
import logging
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from mlx.base.distributed import distributed_map, from_all, from_main, is_together
from mlx.base.hardware import Inference, batch_multiple
from mlx.datasets import Inputs
from mlx.datasets.dataset import digests
from mlx.encoders.base import Batch, Encoder, Encoding, Prepared, on_device
from mlx.encoders.fronts import Fronts, FrontTable
from mlx.encoders.known_vectors import KnownVectors
from mlx.encoders.matrices import Matrix
from mlx.encoders.scratch import RowCache, scratch_array

log = logging.getLogger(__name__)

_USUAL_CACHE_BYTES = 32e9
_LARGEST_HALF = 6e4
_BATCHES_TO_TIME, _SHARE_OF_TIME = 3, 0.7
_SHARE_OF_A_GPU = 0.25  # Of its free memory, for cached fronts.

Result = TypeVar("Result")
Store = dict[str, Any]  # What several runs share, under a key of all that decides it.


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
            real = encoding.tokens.flatten(0, 1) if encoding.mask.all() else encoding.tokens[encoding.mask]
            self.tokens[self._cells(rows)[0]] = real.numpy()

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

    It also holds the budget for cached fronts, and for inputs that are decoded in the first epoch and then kept.

    Args:
        recipe: The encoder's class and options, as plain data.
        with_tokens: Also keep the tokens, for a head that attends over them.
        store: Where the outputs are kept for later runs. None keeps nothing.
        progress: Called with the numbers of rows done and in all.
        inference: How frozen encoders run.
        gigabytes: The budget; by default 32, or half of the free space in the temporary folder if that is less.

    Attributes:
        with_vectors: Beside a front's output, also keep the pretrained backbone's pooled vectors.
        may_use_device: A front's output may stay on the GPU, since no worker process will read it.
        known: Pooled vectors that earlier runs have computed.
        seconds_left: Returns the run's time, on all processes alike.
        lacks_time: That does not allow a pass over all the training rows, so a front runs as they are drawn.
    """

    with_vectors = may_use_device = augments = lacks_time = False
    known: KnownVectors | None = None

    def __init__(
        self,
        device: torch.device,
        recipe: object = None,
        with_tokens: bool = False,
        store: Store | None = None,
        progress: Callable[[int, int], None] = lambda done, total: None,
        inference: Inference | None = None,
        gigabytes: float | None = None,
    ) -> None:
        self.device, self.recipe, self.with_tokens = device, recipe, with_tokens
        self.store, self.progress, self.inference = store, progress, inference or Inference()
        self.gigabytes, self.taken_bytes = gigabytes, 0
        self.seconds_left: Callable[[], float] = lambda: math.inf
        self.name_vectors: dict[str, Any] | None = None  # The labels' names, encoded once for all members.

    def for_label_texts(self) -> "EncodingCache":
        """Return a cache for a few short texts, which keeps no tokens and reports no progress."""
        cache = EncodingCache(self.device, inference=self.inference)
        cache.with_vectors = self.with_vectors
        return cache

    @contextmanager
    def with_augmented_views(self) -> Iterator[None]:
        """Within the block, rows are prepared to be trained on. Others need only their plain view."""
        self.augments = True
        try:
            yield
        finally:
            self.augments = False

    def _bytes_left(self) -> int:
        if self.gigabytes is None:
            usual = min(_USUAL_CACHE_BYTES, shutil.disk_usage(tempfile.gettempdir()).free / 2) / 1e9
            self.gigabytes = from_main(lambda: usual) if is_together() else usual
        return int(self.gigabytes * 1e9 - self.taken_bytes)

    def row_cache(self, rows: int, row_bytes: int, what: str) -> RowCache | None:
        """Return a cache for as many of the rows as the rest of the budget allows, or None if that is none."""
        folder, room = tempfile.gettempdir(), self._bytes_left()
        kept = min(rows, room // row_bytes) if hasattr(os, "preadv") else 0
        self.taken_bytes += kept * row_bytes
        if kept < rows or kept * row_bytes > 1e9:
            log.info(
                f"{kept:,} of {rows:,} decoded {what} will be kept in {folder}, in {kept * row_bytes / 1e9:.1f} GB; "
                f"the budget is trainer.cache_gb={self.gigabytes:.3g}"
            )
        return RowCache(kept, row_bytes) if kept else None

    def encodings(self, encoder: Encoder, inputs: Inputs) -> Encodings:
        if self.known and not self.with_tokens and not getattr(inputs, "skips_unreadable", False):
            vectors = self.known.of(inputs, lambda rows: np.array(self._encodings(encoder, rows).pooled))
            return Encodings(
                Matrix(vectors), [(np.arange(len(vectors)), Encoding(torch.from_numpy(vectors)))], encoder.width
            )
        return self._encodings(encoder, inputs)

    def _encodings(self, encoder: Encoder, inputs: Inputs) -> Encodings:
        def computed() -> Encodings:
            prepared = encoder.prepare(inputs)
            encodings = self.encodings_of(encoder, prepared, self.with_tokens)
            encodings.skipped = _skipped_by_any(prepared)
            return encodings

        return self._stored(computed, encoder, inputs, self.with_tokens)

    def encodings_of(self, encoder: Encoder, prepared: Prepared, with_tokens: bool) -> Encodings:
        """Return the encoder's output as it is now, without keeping it."""

        def encoded(batch: Batch) -> Encoding:
            encoding = encoder(batch).float(with_tokens)
            if encoding.tokens is not None:  # While they are still on the device.
                encoding = encoding._replace(tokens=encoding.tokens.clamp(-_LARGEST_HALF, _LARGEST_HALF).half())
            return Encoding._make(None if part is None else part.cpu() for part in encoding)

        return Encodings(prepared, self._outputs(encoder, prepared, encoded), encoder.width)

    def fronts(self, encoder: Any, prepared: Prepared, inputs: Inputs, views: int, dtype: torch.dtype) -> Fronts:
        """Return `prepared` with the output of a `TopBlocksEncoder`'s front, for all the `views` or for none."""
        views = views if self.augments else min(views, 1)

        def computed() -> Fronts:
            tables = self._front_tables(encoder, prepared, views, dtype)
            fronts = Fronts(prepared, tables)
            if self.with_vectors and not self.lacks_time:
                fronts.pooled = self.encodings_of(encoder, fronts, False).pooled
            if tables:
                fronts.skipped = _skipped_by_any(prepared)
            return fronts

        return self._stored(computed, encoder, inputs, views, self.with_vectors, self.may_use_device)

    def _front_tables(self, encoder: Any, prepared: Prepared, views: int, dtype: torch.dtype) -> list[FrontTable]:
        if not views:
            return []
        with torch.no_grad():
            sample = encoder.to(self.device).eval().front(on_device(encoder.probe_batch(), self.device))
        rows, lengths, limit = len(prepared), prepared.lengths, torch.finfo(dtype).max
        shape = tuple(sample.shape[1 if lengths is None else 2 :])
        size = 2 * views * math.prod(shape) * (rows if lengths is None else int(lengths.sum()))
        if size > self._bytes_left():
            budget = f"the budget is trainer.cache_gb={self.gigabytes:.3g}"
            log.info(
                f"the frozen blocks run again in each epoch, since their output takes {size / 1e9:.2g} GB; {budget}"
            )
            return []
        self.taken_bytes += size
        is_for_gpu = self.may_use_device and self.device.type == "cuda" and not is_together()
        fits_gpu = is_for_gpu and size < _SHARE_OF_A_GPU * torch.cuda.mem_get_info(self.device)[0]
        home = self.device if fits_gpu else torch.device("cpu")

        def front(batch: Batch) -> Tensor:
            return encoder.front(batch).float().clamp(-limit, limit).to(dtype).to(home)

        tables = [FrontTable(rows, lengths, shape, dtype, home) for _ in range(views)]
        for view, table in enumerate(tables):
            outputs = self._outputs(encoder, prepared, front, (0, view, 0) if view else None)
            is_first_pass = self.augments and not view
            table.fill(self._while_time_allows(outputs, views * rows) if is_first_pass else outputs)
            if is_first_pass and self.lacks_time:
                log.info("trainer.minutes leaves no time to encode every row, so training begins at once")
                self.taken_bytes -= size
                return []
        return tables

    def _while_time_allows(
        self, outputs: Iterator[tuple[np.ndarray, Tensor]], rows: int
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Yield the outputs, unless those after the first show that so many rows would take most of the time."""
        yield next(outputs)  # It may include warming up.
        before, done = self.seconds_left(), 0
        for count, (batch, output) in enumerate(outputs, start=1):
            yield batch, output
            done += len(batch)
            if count == _BATCHES_TO_TIME and (before - self.seconds_left()) * rows / done > _SHARE_OF_TIME * before:
                self.lacks_time = True
                return

    def _stored(self, compute: Callable[[], Result], encoder: Encoder, inputs: Inputs, *decisive: object) -> Result:
        if self.store is None:
            return compute()
        decisive += (self.recipe, self.inference.precision, inputs.kind, digests(inputs), encoder.has_instances)
        digest = hashlib.sha256(repr((decisive, getattr(encoder, "augment", None))).encode())
        for tensor in encoder.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        if (key := digest.hexdigest()) not in self.store:
            self.store[key] = compute()
        return self.store[key]

    def _outputs(
        self,
        encoder: Encoder,
        prepared: Prepared,
        run: Callable[[Batch], Result],
        augmentation_seed: tuple[int, ...] | None = None,
    ) -> Iterator[tuple[np.ndarray, Result]]:
        """Yield batches of rows, each with what `run` gives for it on the device."""
        encoder.to(self.device).eval()
        size = self.inference.rows_at_once(encoder.scoring_rows * batch_multiple(self.device))
        batches, done = prepared.like_lengths(np.arange(len(prepared)), size), 0

        def output(rows: np.ndarray) -> Result:
            with torch.no_grad(), self.inference.autocast(self.device):
                return run(on_device(prepared.batch(rows, augmentation_seed), self.device))

        for rows, result in zip(batches, distributed_map(output, batches), strict=True):
            self.progress(done := done + len(rows), len(prepared))
            yield rows, result


def _skipped_by_any(prepared: Prepared) -> np.ndarray | None:
    if prepared.skipped is None:
        return None
    return np.any(from_all(prepared.skipped) if is_together() else [prepared.skipped], axis=0)
