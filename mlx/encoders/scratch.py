"""Room for prepared inputs."""

import math
import os
import tempfile

import numpy as np

from mlx.errors import MlxError

IN_MEMORY_BYTES = 1 << 30


def scratch_array(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """An array in memory if it is small; otherwise in a temporary file, which the system pages in and out."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= IN_MEMORY_BYTES:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        try:
            if hasattr(os, "posix_fallocate"):  # Otherwise a full disk would kill the process in mid-write.
                os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            place = tempfile.gettempdir()
            raise MlxError(f"{place}: has no room for {size / 1e9:.1f} GB of prepared inputs; set TMPDIR") from error
        return np.memmap(file, dtype, "w+", shape=shape)
