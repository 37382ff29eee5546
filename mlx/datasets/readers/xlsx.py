"""Excel workbooks."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from mlx.base.errors import MlxError, first_line, listing, nearest, require
from mlx.datasets.labels.space import name_key
from mlx.datasets.options import Request
from mlx.datasets.parsing.files import open_bytes
from mlx.datasets.parsing.table import Table, cell_text
from mlx.datasets.readers import grid

if TYPE_CHECKING:
    from openpyxl.worksheet.worksheet import Worksheet

log = logging.getLogger(__name__)


def read_tables(path: Path, request: Request) -> Iterator[Table]:
    import openpyxl

    with open_bytes(path) as file:
        try:
            sheets = {sheet.title: sheet for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True)}
            formulas, mark = openpyxl.load_workbook(file, read_only=True), request.options.decimal or "."

            def rows(name: str) -> Iterator[grid.Row]:
                sheets[name].reset_dimensions()  # Some writers declare a wrong size, which would cut the sheet short.
                return enumerate(([_text(cell, mark) for cell in row] for row in sheets[name].values), start=1)

            names = _chosen_sheets(path, {name: partial(rows, name) for name in sheets}, request)
            for name in names:
                _refuse_uncomputed(path, sheets[name], formulas[name])
                for table in grid.tables(str(path), rows(name), request, "row"):
                    places = table.frame.index
                    if len(names) > 1:
                        places = places.astype("str") + f" of sheet {name!r}"
                    yield replace(table, frame=table.frame.set_axis(places), is_sheet=True)
        except (BadZipFile, KeyError, ParseError) as error:
            raise MlxError(f"{path}: is not an xlsx workbook: {first_line(error)}") from error


def _chosen_sheets(path: Path, sheets: dict[str, Callable[[], Iterator[grid.Row]]], request: Request) -> list[str]:
    """Sheets with the same columns may be months of one table, or its training and test rows, so the user decides."""
    asked, first = request.options.sheet, next(iter(sheets))
    if asked in sheets or len(sheets) == 1 or asked not in (None, "*"):
        require(asked in (*sheets, None, "*"), f"{path}: has no sheet {asked!r}; {nearest(str(asked), sheets)}")
        return [asked if asked in sheets else first]

    def header(name: str) -> object:
        start = list(islice(grid.filled(sheets[name]()), grid.HEADER_SEARCH_ROWS))
        cells = start[grid.find_header(start, request)[0]][1] if start else []
        return {name_key(cell) for cell in cells if cell.strip()} if request.options.header else len(cells)

    alike = [name for name in sheets if header(name) == header(first)] if request.options.screens_data else [first]
    if len(alike) > 1 and not asked:
        advice = "name one with data.sheet=, or say 'data.sheet=*' for all"
        raise MlxError(f"{path}: its sheets {listing(alike)} have the same columns; {advice}")
    if others := [name for name in sheets if name not in alike]:
        log.warning(f"{path}: left out the sheets {listing(others)}, which have other columns; data.sheet= picks one")
    return alike


def _text(cell: object, mark: str) -> str:
    """A stored fraction gets the decimal mark that it will be read with, or 1.234 could become 1234.

    Excel stores a carriage return as _x000D_.
    """
    return cell_text(cell).replace(".", mark) if isinstance(cell, float) else cell_text(cell).replace("_x000D_", "")


def _refuse_uncomputed(path: Path, values: "Worksheet", formulas: "Worksheet") -> None:
    """A program may write formulas without their results, which would read as blanks. The first rows show it."""
    for results, cells in zip(values.iter_rows(max_row=grid.HEADER_SEARCH_ROWS), formulas.iter_rows(), strict=False):
        for result, cell in zip(results, cells, strict=False):
            if cell.data_type == "f" and result.value is None and result.data_type == "n":
                reason = "is a formula without a stored result; open the workbook in a spreadsheet and save it"
                raise MlxError(f"{path}, cell {cell.coordinate}: {reason}")
