"""Rows to predict on, in parts that fit in memory."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from mlx.base.errors import require
from mlx.datasets.modalities.series import Series, array_file
from mlx.datasets.options import Request
from mlx.datasets.readers import read_chunks, read_content
from mlx.datasets.readers.bag_tables import bag_keys
from mlx.datasets.readers.content import Content, TableContent
from mlx.datasets.readers.folders import FILES_OF_SERIES_AT_ONCE


def parts(paths: list[Path], request: Request) -> Iterator[Content]:
    """Yield the files' rows in order. No bag is cut in two, and only a few series are opened at a time."""
    assert request.schema
    if array_file(request.options):  # The array stays on disk, and its rows go with those of the whole table.
        contents: Iterator[Content] = iter([read_content(paths, request)])
    else:
        contents = _whole_bags(paths, request) if request.options.bag else read_chunks(paths, request)
    has_series = Series.kind in [part.kind for part in (request.schema, *request.schema.parts.values())]
    for content in contents:
        if not (has_series and isinstance(content, TableContent) and bag_keys(content.cells, request) is None):
            yield content
            continue
        for start in range(0, len(content), FILES_OF_SERIES_AT_ONCE):
            rows = np.arange(start, min(start + FILES_OF_SERIES_AT_ONCE, len(content)))
            yield TableContent(replace(content.cells.take(rows), row_numbers=None), content.folder)


def _whole_bags(paths: list[Path], request: Request) -> Iterator[Content]:
    """A first pass finds the chunk in which each bag ends. Its lines wait until then, and so do those of later bags."""

    def keys_of(content: Content) -> pd.Series | None:
        return bag_keys(content.cells, request) if isinstance(content, TableContent) else None

    last_chunk: dict[str, int] = {}
    for index, chunk in enumerate(read_chunks(paths, request)):
        if (keys := keys_of(chunk)) is None:
            yield from read_chunks(paths, request)
            return
        last_chunk |= dict.fromkeys(keys.unique(), index)
    waiting: list[TableContent] = []
    for index, chunk in enumerate(read_chunks(paths, request)):
        require(isinstance(chunk, TableContent), f"{chunk.source}: is not a table, as the files before it are")
        waiting.append(chunk)  # type: ignore[arg-type]
        if last_chunk[keys_of(waiting[0]).iloc[0]] > index:  # type: ignore[union-attr]
            continue
        lines = _joined(waiting)
        bag_of_line, bags = pd.factorize(keys_of(lines))
        is_open = np.append([last_chunk[bag] > index for bag in bags], True)
        is_ready = bag_of_line < is_open.argmax()
        ready, rest = (
            TableContent(lines.cells.take(np.flatnonzero(rows)), lines.folder) for rows in (is_ready, ~is_ready)
        )
        yield ready
        waiting = [rest] if len(rest) else []


def _joined(chunks: list[TableContent]) -> TableContent:
    first = chunks[0]
    if any(chunk.source != first.source or chunk.cells.unit != first.cells.unit for chunk in chunks):
        return TableContent.joined(chunks)
    frame = pd.concat([chunk.cells.frame for chunk in chunks])
    return TableContent(replace(first.cells, frame=frame, row_numbers=None, positions=None), first.folder)
