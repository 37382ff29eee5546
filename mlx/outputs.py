"""Files of results with one entry a row."""

import json
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from mlx.errors import require
from mlx.ownership import refuse_foreign, refuse_inputs
from mlx.storage import replacing


def output_file(
    out: str | Path | None,
    inputs: Iterable[str | Path | None],
    suffixes: tuple[str, ...] = (".jsonl", ".csv"),
    recognise: Callable[[Path], bool] | None = None,
) -> Path:
    """Check `out=` and return its path. A file that is there already must be one that `recognise` knows as ours."""
    require(out, f"name the file to write with out=FILE{suffixes[0]}")
    path = Path(str(out)).expanduser()
    require(path.suffix.lower() in suffixes, f"out={out}: must end in {' or '.join(suffixes)}")
    refuse_inputs(path, inputs)
    if recognise:
        refuse_foreign(path, recognise)
    return path


def questions_file(out: str | Path | None) -> Path:
    """Return the path of a CSV file for a person to fill in. One that exists may hold their work, and is refused."""
    path = output_file(out, [], (".csv",))
    require(not path.exists(), f"out={out}: exists, and may hold answers; choose another name, or delete it")
    return path


def label_joiner(labels: list[str]) -> Callable[[list[str]], str]:
    """Return a function that joins some of `labels` into one cell, in a way that can be read back."""
    is_plain = not any(mark in name for name in labels for mark in "|,;")
    return "|".join if is_plain else partial(json.dumps, ensure_ascii=False)


def is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv"


def write_jsonl(path: Path, lines: Iterable[dict[str, Any]]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
