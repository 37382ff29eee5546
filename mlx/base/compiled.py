"""Numba, for the few loops that NumPy cannot vectorise. It is slow to import, so import their modules late."""

from collections.abc import Callable
from contextlib import suppress
from pickle import UnpicklingError
from typing import Any

import numpy as np
from numba import njit
from numba.core.caching import FunctionCache
from scipy import sparse


class _ForgivingCache(FunctionCache):
    """Compiles anew where Numba's own cache would raise, as on a file that a full disk has cut short."""

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except (EOFError, UnpicklingError):
            return self.flush()


def compiled(function: Callable[..., Any]) -> Any:
    dispatcher = njit(function, nogil=True, fastmath=True, error_model="numpy")
    with suppress(RuntimeError):  # No folder can be written, so each process compiles for itself.
        dispatcher._cache = _ForgivingCache(function)
    return dispatcher


def csr_arrays(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the offsets, columns and values, always of the same types, since Numba compiles anew for others."""
    return (
        matrix.indptr.astype(np.int64, copy=False),
        matrix.indices.astype(np.int32, copy=False),
        matrix.data.astype(np.float32, copy=False),
    )
