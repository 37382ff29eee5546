"""A frozen encoder's outputs, computed once and then served in its place."""

import hashlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from mlx.compat import renamed_arguments
from mlx.datasets import Inputs
from mlx.datasets.dataset import digests
from mlx.encoders.base import Batch, Encoder, Encoding, PassThrough, Prepared, on_device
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

    @renamed_arguments(noise="augmentation_seed")
    def batch(self, rows: np.ndarray, augmentation_seed: tuple[int, ...] | None = None) -> Batch:
        batch = {"pooled": torch.from_numpy(np.asarray(self.pooled[rows]))}
        if self.tokens is not None:
            cells, mask = self._cells(rows)
            tokens = np.zeros((*mask.shape, self.tokens.shape[1]), np.float16)
            tokens[mask] = self.tokens[cells]
            batch |= {"tokens": torch.from_numpy(tokens), "mask": torch.from_numpy(mask)}
        return batch


class EncodingCache:
    """Runs frozen encoders, and can keep their outputs for later runs on the same rows.

    Args:
        recipe: The encoder's class and options, as `Architecture.saved` gives them.
        with_tokens: Also keep the tokens, for a head that attends over them.
        store: Where the outputs are kept, under a key of all that decides them. None keeps nothing.
        progress: Called with the numbers of rows done and in all.
    """

    def __init__(
        self,
        device: torch.device,
        recipe: Any = None,
        with_tokens: bool = False,
        store: dict[Any, Encodings] | None = None,
        progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> None:
        self.device, self.recipe, self.with_tokens = device, recipe, with_tokens
        self.store, self.progress = store, progress

    def encodings(self, encoder: Encoder, inputs: Inputs) -> Encodings:
        if self.store is None:
            return self._computed(encoder, inputs)
        if (key := self._key(encoder, inputs)) not in self.store:
            self.store[key] = self._computed(encoder, inputs)
        return self.store[key]

    def _key(self, encoder: Encoder, inputs: Inputs) -> str:
        digest = hashlib.sha256(repr((self.recipe, self.with_tokens, inputs.kind, digests(inputs))).encode())
        for tensor in encoder.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()

    def _computed(self, encoder: Encoder, inputs: Inputs) -> Encodings:
        prepared, done = encoder.prepare(inputs), 0
        encoder.to(self.device).eval()

        def encoded(rows: np.ndarray) -> tuple[np.ndarray, Encoding]:
            nonlocal done
            self.progress(done := done + len(rows), len(prepared))
            with torch.no_grad():
                return rows, encoder(on_device(prepared.batch(rows), self.device)).float(self.with_tokens)

        batches = prepared.like_lengths(np.arange(len(prepared)), encoder.scoring_rows)
        return Encodings(prepared, map(encoded, batches), encoder.width)


Replay = PassThrough  # Its name in release 0.1.
