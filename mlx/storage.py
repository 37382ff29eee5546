"""Writing files and folders so that a crash or a full disk never leaves half of one."""

import csv
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path beside `target` to write a file or folder to; it takes the target's place on success."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft, previous = (target.with_name(f".{target.name}.{state}") for state in ("partial", "previous"))
    remove(draft)
    try:
        yield draft
        for path in draft.rglob("*") if draft.is_dir() else [draft]:
            if path.is_file():
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
        if draft.is_dir() and target.is_dir():  # A rename cannot replace a folder that has files in it.
            remove(previous)
            target.rename(previous)
        draft.replace(target)
        remove(previous)
    finally:
        remove(draft)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n", encoding="utf-8")


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Write a table that a spreadsheet opens safely: text that looks like a formula gets a leading apostrophe."""
    # Without the byte-order mark, Excel reads UTF-8 as the local code page.
    with replacing(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([as_spreadsheet_text(cell) for cell in row] for row in rows)


def as_spreadsheet_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
