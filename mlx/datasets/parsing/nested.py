"""Fields inside a table's cells, as JSON and Parquet have them, which settings name as `outer.inner`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd

from mlx.base.errors import MlxError, listing, require
from mlx.datasets.labels.space import name_key
from mlx.datasets.parsing.label_cells import parse_list
from mlx.datasets.parsing.table import Table, cell_text, objects

_MOST_FIELDS = 5_000
_MOST_LEVELS = 6


def with_nested_columns(table: Table, wanted: Iterable[str], flatten: bool) -> Table:
    """Add a column for each wanted name that is a field within another column.

    A name is a path, which may lead through lists, or the last key of just one path. With `flatten`, each column of
    objects that is not itself wanted gives way to one column for each of its fields.
    """
    found = {name: table.columns.get(name) for name in wanted}
    missing = [name for name, column in found.items() if column is None and "*" not in name]
    if not missing and not flatten:
        return table
    frame = table.frame
    leaves = {name: dict.fromkeys(chain.from_iterable(map(_leaves, frame[name]))) for name in table.object_columns}
    leaves = {name: paths for name, paths in leaves.items() if 0 < len(paths) <= _MOST_FIELDS}
    spread = [name for name in leaves if flatten and name not in found.values()]
    added = {".".join([name, *path]): (name, path) for name in spread for path in leaves[name]}
    for name in (name for name in missing if name not in added):
        parts = name.split(".")
        outer = ((table.columns.get(".".join(parts[:size])), tuple(parts[size:])) for size in range(1, len(parts)))
        key = name_key(name)
        by_key = ((column, path) for column, paths in leaves.items() for path in paths if name_key(path[-1]) == key)
        matches = [(column, path) for column, path in outer if column][-1:] or list(by_key)
        paths = [".".join([column, *path]) for column, path in matches]
        require(len(matches) < 2, f"{table.source}: {name!r} could be any of {listing(paths)}; name the whole path")
        if matches:
            added.pop(paths[0], None)
            added[name] = matches[0]
    columns = {}
    for name, (column, path) in added.items():
        cells = objects(_at(cell, path) for cell in frame[column])
        if name not in missing or any(cell is not None for cell in cells):
            columns[name] = cells
    if not columns:
        return table
    inner = pd.DataFrame(columns, frame.index, dtype=object)
    return replace(table, frame=pd.concat([frame.drop(columns=spread), inner], axis=1))


def _leaves(cell: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if isinstance(cell, dict) and len(path) < _MOST_LEVELS:
        for key, value in cell.items():
            yield from _leaves(value, (*path, cell_text(key)))
    elif path and cell is not None:
        yield path


def _at(cell: object, path: tuple[str, ...]) -> object:
    """The field at a path, or None. Through a list, it is the list of its items' fields."""
    if not path:
        return cell
    if isinstance(cell, str):
        try:
            cell = parse_list(cell)
        except MlxError:
            return None
    if isinstance(cell, list | np.ndarray):
        inner = [found for item in cell if (found := _at(item, path)) is not None]
        return [part for found in inner for part in (found if isinstance(found, list | np.ndarray) else [found])]
    return _at(cell.get(path[0]), path[1:]) if isinstance(cell, dict) else None
