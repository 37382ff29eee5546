"""Excel workbooks."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from mlx.datasets.files import open_bytes
from mlx.datasets.options import Request
from mlx.datasets.parsing.table import Table, cell_text
from mlx.datasets.readers import grid
from mlx.errors import MlxError, first_line, listing, nearest, require

log = logging.getLogger(__name__)


def read_tables(path: Path, request: Request) -> Iterator[Table]:
    import openpyxl

    with open_bytes(path) as file:
        try:
            sheets = {sheet.title: sheet for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True)}
            name = request.options.sheet or next(iter(sheets))
            require(name in sheets, f"{path}: has no sheet {name!r}; {nearest(name, sheets)}")
            if len(sheets) > 1 and not request.options.sheet:
                log.warning(f"{path}: read only the first of the sheets {listing(sheets)}; data.sheet= picks another")
            sheets[name].reset_dimensions()  # Some writers declare a wrong size, which would cut the sheet short.
            _refuse_uncomputed(path, sheets[name], openpyxl.load_workbook(file, read_only=True)[name])
            mark = request.options.decimal or "."
            rows = enumerate(([_text(cell, mark) for cell in row] for row in sheets[name].values), start=1)
            yield from grid.tables(str(path), grid.filled(rows), request, "row")
        except (BadZipFile, KeyError, ParseError) as error:
            raise MlxError(f"{path}: is not an xlsx workbook: {first_line(error)}") from error


def _text(cell: Any, mark: str) -> str:
    """A stored fraction gets the decimal mark that it will be read with, or 1.234 could become 1234."""
    return cell_text(cell).replace(".", mark) if isinstance(cell, float) else cell_text(cell)


def _refuse_uncomputed(path: Path, values: Any, formulas: Any) -> None:
    """A program may write formulas without their results, which would read as blanks. The first rows show it."""
    for results, cells in zip(values.iter_rows(max_row=grid.HEADER_SEARCH_ROWS), formulas.iter_rows(), strict=False):
        for result, cell in zip(results, cells, strict=False):
            if cell.data_type == "f" and result.value is None and result.data_type == "n":
                reason = "is a formula without a stored result; open the workbook in a spreadsheet and save it"
                raise MlxError(f"{path}, cell {cell.coordinate}: {reason}")
