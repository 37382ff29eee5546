"""Writing files and folders so that a crash or a full disk never leaves half of one."""

import csv
import hashlib
import json
import os
import re
import secrets
import shutil
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from safetensors import SafetensorError

from mlx.base.errors import MlxError, nearest

_MACHINE = hashlib.sha256(socket.gethostname().encode()).hexdigest()[:8]
_FORMULA = re.compile(r"'*\s*[-=+@]")


@contextmanager
def replacing(target: Path, sole_writer: bool = False) -> Iterator[Path]:
    """Yield a path beside `target` to write a file or folder to; it takes the target's place on success.

    Each writer has a draft of its own, so two of them never mix their output. A `sole_writer`, which holds the
    folder's lock, reuses one name instead. The drafts of writers that were killed are removed.
    """
    suffix = "" if sole_writer else f".{draft_mark()}"
    draft, previous = (target.with_name(f".{target.name[:60]}{suffix}.{state}") for state in ("partial", "previous"))
    with naming_failures(target, draft):
        target.parent.mkdir(parents=True, exist_ok=True)
        remove_abandoned_drafts(target.parent)
        try:
            yield draft
            for path in draft.rglob("*") if draft.is_dir() else [draft]:
                if path.is_file() and not path.is_symlink() and os.access(path, os.W_OK):
                    with path.open("rb+") as file:
                        os.fsync(file.fileno())
            swap_in(draft, target, previous)
        finally:
            with suppress(OSError):
                remove(draft)


def draft_mark() -> str:
    """Return a new part for a draft's name, which tells the machine and the process that write it."""
    return f"{_MACHINE}-{os.getpid()}-{secrets.token_hex(4)}"


def remove_abandoned_drafts(folder: Path) -> None:
    """Remove the drafts that this machine's processes left in a folder when they were killed."""
    for draft in folder.glob(f".*.{_MACHINE}-*.partial"):
        if (mark := re.search(r"-(\d+)-\w+\.partial$", draft.name)) and not psutil.pid_exists(int(mark[1])):
            with suppress(OSError):
                remove(draft)


def swap_in(new: Path, target: Path, previous: Path) -> None:
    """Rename `new` to `target`. A rename cannot replace a full folder, so that one steps aside as `previous` first."""
    if not (new.is_dir() and target.is_dir()):
        new.replace(target)
        return
    target = target.resolve()  # A link to a folder stays a link.
    target.rename(previous := target.with_name(previous.name))
    try:
        shutil.move(new, target)
    except BaseException:
        remove(target)
        previous.rename(target)
        raise
    remove(previous)


@contextmanager
def naming_failures(target: Path, draft: Path | None = None) -> Iterator[None]:
    """Make a failed write name `target`, where the system names no file or only a draft."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        if named := getattr(error, "filename", None):
            if not (draft and (path := Path(os.fsdecode(named))).is_relative_to(draft)):
                raise
            target = target / path.relative_to(draft)
        # safetensors gives the system's error only as text.
        found = re.search(r"os error (\d+)", str(error))
        number = getattr(error, "errno", None) or (int(found[1]) if found else None)
        raise OSError(number, os.strerror(number) if number else str(error), str(target)) from error


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n", encoding="utf-8")


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Write a table that a spreadsheet opens safely: text that looks like a formula gets a leading apostrophe."""
    # Without the byte-order mark, Excel reads UTF-8 as the local code page.
    with replacing(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([as_spreadsheet_text(cell) for cell in row] for row in rows)


def as_spreadsheet_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def from_spreadsheet_text(text: str) -> str:
    """Undo `as_spreadsheet_text`, so that our own tables read back."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def existing(path: str | Path) -> Path:
    """Return the path, or raise an error that offers the nearest name on disk."""
    path = Path(path).expanduser()
    if path.exists():
        return path
    missing = next(part for part in [path, *path.parents] if part.parent.exists())
    neighbours = sorted(entry.name for entry in missing.parent.iterdir()) if missing.parent.is_dir() else []
    raise MlxError(
        f"{path}: no such file or folder; in {missing.parent.resolve()}, {nearest(missing.name, neighbours)}"
    )


def model_folder(path: str | Path) -> Path:
    """Return the folder that holds model.json: `path` itself, or the model of the run that `path` is."""
    folder = existing(path)
    found = next((place for place in (folder, folder / "model") if (place / "model.json").is_file()), None)
    if found is None:
        raise MlxError(f"{folder}: is not a saved model, since it has no model.json")
    return found
