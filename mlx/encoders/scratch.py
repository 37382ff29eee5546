"""Room for prepared inputs, in temporary files once they are large."""

import math
import mmap
import os
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

import numpy as np

from mlx.base.distributed import scratch_file
from mlx.base.errors import MlxError

IN_MEMORY_BYTES = 1 << 30


def scratch_array(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Return an array in memory if it is small, or else in a temporary file, which the system pages in and out.

    Processes that work `together` share that file, so they must all write the same values.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= IN_MEMORY_BYTES:
        return np.empty(shape, dtype)

    def allocate(path: Path) -> None:
        with path.open("wb") as file:
            try:
                file.truncate(size)
                if hasattr(os, "posix_fallocate"):  # Otherwise a full disk would kill the process in mid-write.
                    os.posix_fallocate(file.fileno(), 0, size)
            except OSError as error:
                problem = f"has no room for {size / 1e9:.1f} GB of prepared inputs"
                raise MlxError(f"{tempfile.gettempdir()}: {problem}; set TMPDIR") from error

    # Windows cannot delete a mapped file, unless it was opened to go with its last user.
    flags = os.O_RDWR | getattr(os, "O_TEMPORARY", 0)
    with scratch_file(allocate) as path, os.fdopen(os.open(path, flags), "r+b") as file:
        return np.memmap(file, dtype, "r+", shape=shape)


def shared_flags(count: int) -> np.ndarray:
    """Return [count] bool, all false, in which a process sees what its forked workers set."""
    return np.frombuffer(mmap.mmap(-1, max(count, 1)), bool)[:count]


class RowCache:
    """Keeps an array of `row_bytes` for each of the first `rows` rows, for all the processes of a machine.

    The file is read and written, not mapped: it then takes disk space only as it fills, counts toward no process's
    memory, and survives a full disk. It starts with a byte for each row, which is set once the row is whole.
    """

    def __init__(self, rows: int, row_bytes: int) -> None:
        self.rows, self.row_bytes = rows, row_bytes
        with scratch_file(Path.touch) as path:
            self.file = os.open(path, os.O_RDWR)
        weakref.finalize(self, os.close, self.file)

    def read(self, row: int, into: np.ndarray) -> bool:
        """Fill `into` with the row, and return whether it was there."""
        is_there = row < self.rows and os.pread(self.file, 1, row) == b"\1"
        return is_there and os.preadv(self.file, [into.data], self.rows + row * self.row_bytes) == self.row_bytes

    def write(self, row: int, values: np.ndarray) -> None:
        offset = self.rows + row * self.row_bytes
        with suppress(OSError):  # The disk is full, so the row will be decoded again.
            if row < self.rows and os.pwrite(self.file, values.data, offset) == self.row_bytes:
                os.pwrite(self.file, b"\1", row)
