"""Numba, for the few loops that NumPy cannot vectorise. It is slow to import, so import their modules late."""

import numpy as np
from numba import njit
from scipy import sparse

compiled = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


def csr_arrays(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the offsets, columns and values, always of the same types, since Numba compiles anew for others."""
    return (
        matrix.indptr.astype(np.int64, copy=False),
        matrix.indices.astype(np.int32, copy=False),
        matrix.data.astype(np.float32, copy=False),
    )
