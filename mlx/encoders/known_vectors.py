"""A frozen encoder's vectors of a pool, which a run keeps so that `suggest` and later runs need not compute them."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from mlx.datasets import Inputs
from mlx.datasets.dataset import digests

log = logging.getLogger(__name__)

FILE_NAME = "pool_vectors.safetensors"
_DIGEST_BYTES, _ROWS_COMPARED, _LEAST_COSINE = 12, 4, 0.999


class KnownVectors:
    """Vectors by the digest of their row's input.

    Args:
        folders: Those of earlier runs. A run's file counts only if the encoder repeats a few of its vectors.
    """

    def __init__(self, folders: Iterable[Path] = ()) -> None:
        self.files = [folder / FILE_NAME for folder in folders if (folder / FILE_NAME).is_file()]
        self.earlier: dict[bytes, np.ndarray] = {}
        self.used: dict[bytes, np.ndarray] = {}

    def of(self, inputs: Inputs, encode: Callable[[Inputs], np.ndarray]) -> np.ndarray:
        """Return [rows, width], and `encode` only the rows that are not known."""
        keys = [digest[:_DIGEST_BYTES].ljust(_DIGEST_BYTES, b"\0") for digest in digests(inputs)]
        for file in list(self.files):
            self._take(file, keys, inputs, encode)
        self.used |= {key: self.earlier[key] for key in keys if key in self.earlier}
        if new := {key: row for row, key in enumerate(keys) if key not in self.used}:
            self.used |= zip(new, encode(inputs[np.array(list(new.values()))]), strict=True)
        return np.array([self.used[key] for key in keys], np.float32)

    def _take(self, file: Path, keys: list[bytes], inputs: Inputs, encode: Callable[[Inputs], np.ndarray]) -> None:
        stored: dict[bytes, np.ndarray] = {}
        with suppress(OSError, SafetensorError, KeyError, ValueError):  # It only saves time.
            arrays = load_file(file)
            stored = dict(zip(map(bytes, arrays["digests"]), arrays["vectors"], strict=True))
        rows = [row for row, key in enumerate(keys) if key in stored and key not in self.earlier][:_ROWS_COMPARED]
        if not rows:
            return
        self.files.remove(file)
        ours, theirs = encode(inputs[np.array(rows)]), np.array([stored[keys[row]] for row in rows], np.float32)
        if (
            ours.shape == theirs.shape
            and (2 * (ours * theirs).sum(1) >= _LEAST_COSINE * (ours**2 + theirs**2).sum(1)).all()
        ):
            log.info(f"reusing the vectors in {file}")
            self.earlier = stored | self.earlier

    def save(self, folder: Path) -> None:
        if self.used:
            keys = np.frombuffer(b"".join(self.used), np.uint8).reshape(-1, _DIGEST_BYTES)
            save_file({"digests": keys, "vectors": np.array(list(self.used.values()))}, folder / FILE_NAME)
