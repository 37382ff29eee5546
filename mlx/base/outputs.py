"""Files of results with one entry a row."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from mlx.base.errors import require
from mlx.base.ownership import record, refuse_inputs, refuse_replacing
from mlx.base.storage import replacing

ROW_FORMATS = (".jsonl", ".csv")


def output_file(
    out: str | Path | None, inputs: Iterable[str | Path | None], suffixes: tuple[str, ...], overwrite: bool
) -> Path:
    """Check that `out=` may be written, and return its path. None of the `inputs` may be, even with `overwrite`."""
    require(out, f"name the file to write with out=FILE{suffixes[0]}")
    path = Path(str(out)).expanduser()
    require(path.suffix.lower() in suffixes, f"out={out}: must end in {' or '.join(suffixes)}")
    require(not path.is_dir(), f"out={out}: is a folder, but must be a file")
    refuse_inputs(path, inputs)
    refuse_replacing(path, overwrite)
    return path


@contextmanager
def writing(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a draft that takes the place of `path`, unless someone has changed that file in the meantime."""
    with replacing(path) as draft:
        yield draft
        refuse_replacing(path, overwrite)
        record(path, draft)


def label_joiner(labels: list[str]) -> Callable[[list[str]], str]:
    """Return a function that joins some of `labels` into one cell, in a way that can be read back."""
    is_plain = not any(mark in name for name in labels for mark in "|,;")
    return "|".join if is_plain else partial(json.dumps, ensure_ascii=False)


def is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv"


def write_jsonl(path: Path, lines: Iterable[dict[str, Any]]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(line, ensure_ascii=False, allow_nan=False) + "\n" for line in lines)
