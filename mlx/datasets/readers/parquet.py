"""Parquet files."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa

from mlx.base.errors import MlxError, first_line
from mlx.datasets.options import Request
from mlx.datasets.parsing.files import open_bytes
from mlx.datasets.parsing.table import CHUNK_ROWS, Table

if TYPE_CHECKING:
    from pyarrow.parquet import FileMetaData

_CHUNK_BYTES = 1 << 26


def read_tables(path: Path, request: Request) -> Iterator[Table]:
    from pyarrow import parquet

    with open_bytes(path) as file:
        try:
            first, content = 1, parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
            names = class_label_names(content.schema_arrow.metadata or {})
            for batch in content.iter_batches(_chunk_rows(content.metadata)):
                frame = arrow_frame(batch)
                yield Table(str(path), frame.set_axis(range(first, first + len(frame))), "row", label_names=names)
                first += len(frame)
        except pa.ArrowException as error:
            raise MlxError(f"{path}: is not a Parquet file: {first_line(error)}") from error


def arrow_frame(batch: pa.RecordBatch | pa.Table) -> pd.DataFrame:
    """Return Arrow's rows as a data frame in which whole numbers stay whole."""
    return batch.to_pandas(ignore_metadata=True, integer_object_nulls=True, maps_as_pydicts="strict")


def _chunk_rows(metadata: "FileMetaData") -> int:
    """Fewer than usual where rows are large, as with embedded images."""
    size = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    return max(1, min(CHUNK_ROWS, _CHUNK_BYTES * metadata.num_rows // max(size, 1)))


def class_label_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """The names behind each column of label ids, which Hugging Face's `datasets` keeps in the file."""

    def names(feature: object) -> list[str] | None:
        if isinstance(feature, list) and feature:
            return names(feature[0])
        return (feature.get("names") or names(feature.get("feature"))) if isinstance(feature, dict) else None

    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"].items()
    except (KeyError, ValueError, TypeError, AttributeError):
        return {}
    return {column: list(map(str, found)) for column, feature in features if isinstance(found := names(feature), list)}
