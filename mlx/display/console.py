"""What the commands print. Users' text is never read as markup."""

import io
import logging
import os
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_QUIET = os.environ.get("RANK", "0") != "0"  # Under torchrun, only the first process prints.
IN_NOTEBOOK = Console().is_jupyter
# A notebook gets plain lines. Left to itself, rich would make each of them an output of its own.
_STYLE: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False, "force_jupyter": False}
_STYLE |= {"force_terminal": False, "width": 100} if IN_NOTEBOOK else {}
out = Console(quiet=_QUIET, **_STYLE)
err = Console(stderr=not IN_NOTEBOOK, **_STYLE)


def printable(text: object) -> str:
    """Return the text on one line, with escapes for the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: repr(match[0])[1:-1], str(text))


def say(message: str = "", style: str = "") -> None:
    out.print(Text(printable(message), style), soft_wrap=True)


def error(message: str) -> None:
    err.print(Text.assemble(("error: ", "bold red"), printable(message)), soft_wrap=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column, title in enumerate(header):
        lines = Text("\n".join(map(printable, title.split("\n"))))
        grid.add_column(lines, justify="left" if column < text_columns else "right", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    out.print()
    out.print(grid)


class _Notes(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.said: deque[str] = deque(maxlen=1000)  # Bounded, since a server runs for ever.

    def emit(self, record: logging.LogRecord) -> None:
        message = printable(record.getMessage())
        if message not in self.said and not _QUIET:
            self.said.append(message)
            prefix = ("warning: ", "yellow") if record.levelno >= logging.WARNING else ("note: ", "cyan")
            err.print(Text.assemble(prefix, message), soft_wrap=True)


@contextmanager
def showing_notes() -> Iterator[None]:
    """Print the package's log, each message once."""
    logger, handler = logging.getLogger("mlx"), _Notes()
    level, propagate = logger.level, logger.propagate
    if isinstance(sys.stdout, io.TextIOWrapper):  # A label that the terminal cannot show must not end a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
