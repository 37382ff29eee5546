"""Keeping what does not fit in memory in temporary Arrow files, which the system pages in as they are read."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from mlx.base.distributed import scratch_file
from mlx.base.errors import MlxError, first_line

IN_MEMORY_BYTES = 1 << 28


class Spill:
    """Takes the chunks of something large. The first stay in memory, and the rest are memory-mapped."""

    def __init__(self) -> None:
        self.size = 0

    def overflows(self, size: int) -> bool:
        """Count a chunk of `size` bytes, and return whether it is past what stays in memory."""
        self.size += size
        return self.size > IN_MEMORY_BYTES

    def kept(self, array: pa.Array) -> pa.Array:
        return mapped(array) if self.overflows(array.nbytes) else array


def mapped(array: pa.Array) -> pa.Array:
    """Return a copy of the array that is backed by a temporary file."""
    batch = pa.record_batch([array], names=["values"])

    def write(path: Path) -> None:
        try:
            with pa.ipc.new_file(str(path), batch.schema) as file:
                file.write(batch)
        except OSError as error:
            problem = f"has no room for the inputs that are past memory ({first_line(error)})"
            raise MlxError(f"{tempfile.gettempdir()}: {problem}; set TMPDIR") from error

    with scratch_file(write) as path, pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file).get_batch(0).column(0)


class StoredText:
    """Stands in a table for a text that is in a memory-mapped array. `str` gives the text."""

    __slots__ = ("array", "index")

    def __init__(self, array: pa.Array, index: int) -> None:
        self.array, self.index = array, index

    def __str__(self) -> str:
        return self.array[self.index].as_py()


class LazyTexts:
    """Behaves as an array of strings, of which some are read only when they are asked for."""

    def __init__(self, cells: np.ndarray) -> None:
        self.cells = cells

    def __len__(self) -> int:
        return len(self.cells)

    def __iter__(self) -> Iterator[str]:
        return map(str, self.cells)

    def __getitem__(self, rows: int | slice | np.ndarray) -> "str | LazyTexts":
        cells = self.cells[rows]
        return LazyTexts(cells) if isinstance(cells, np.ndarray) else str(cells)

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.fromiter(self, object)

    def tolist(self) -> list[str]:
        return list(self)
