"""Parquet files."""

from collections.abc import Iterator
from pathlib import Path

from mlx.datasets.files import open_bytes
from mlx.datasets.options import Request
from mlx.datasets.parsing.table import CHUNK_ROWS, Table
from mlx.errors import MlxError, first_line


def read_tables(path: Path, request: Request) -> Iterator[Table]:
    import pyarrow
    from pyarrow import parquet

    with open_bytes(path) as file:
        try:
            first = 1
            for batch in parquet.ParquetFile(file).iter_batches(CHUNK_ROWS):
                frame = batch.to_pandas(ignore_metadata=True, integer_object_nulls=True, maps_as_pydicts="strict")
                yield Table(str(path), frame.set_axis(range(first, first + len(frame))), "row")
                first += len(frame)
        except pyarrow.ArrowException as error:
            raise MlxError(f"{path}: is not a Parquet file: {first_line(error)}") from error
