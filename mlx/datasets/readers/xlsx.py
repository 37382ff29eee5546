"""Excel workbooks."""

import logging
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from mlx.datasets.files import open_bytes
from mlx.datasets.options import Request
from mlx.datasets.readers import grid
from mlx.datasets.table import Table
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
            rows = enumerate(map(tuple, sheets[name].iter_rows(values_only=True)), start=1)
            yield from grid.tables(str(path), grid.filled(rows), request, "row")
        except (BadZipFile, KeyError, ParseError) as error:
            raise MlxError(f"{path}: is not an xlsx workbook: {first_line(error)}") from error
