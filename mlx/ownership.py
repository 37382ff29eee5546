"""Telling the files that mlx wrote from a user's own, which no command may replace or delete.

A file is judged by its content. That needs no record beside it, and also knows the files of earlier releases.
"""

import csv
import json
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from mlx.errors import require
from mlx.storage import from_spreadsheet_text

# Where `overwrite=true` builds a run until it is complete, and can take the place of the one in the folder.
REPLACEMENT = ".replacement"
_BOM = "\ufeff"
_LINES_CHECKED = 100


def _starts(pattern: str) -> Callable[[Path], bool]:
    def matches(path: Path) -> bool:
        with path.open(encoding="utf-8", newline="") as file:
            return bool(re.match(pattern, file.read(4096), re.DOTALL))

    return matches


def _has_keys(*keys: str) -> Callable[[Path], bool]:
    def matches(path: Path) -> bool:
        parse = json.loads if path.suffix == ".json" else yaml.safe_load
        return parse(path.read_bytes()).keys() >= set(keys)

    return matches


def _is_metrics(path: Path) -> bool:
    splits = json.loads(path.read_bytes())
    return bool(splits) and all(figures.get("rule_fitted_on_these_rows") is not None for figures in splits.values())


def _is_held_out(path: Path) -> bool:
    with path.open("rb") as file:
        return b'"scored.values"' in file.read(65536)


def _is_checkpoint(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(4096)
    # Beside a run's settings, even a file that is damaged past recognition is that run's.
    return (b"format_version" in start and b"identity" in start) or is_ours(path.with_name("config.yaml"))


def _holds_member_checkpoints(path: Path) -> bool:
    names = (own.name for member in path.iterdir() for own in member.iterdir())
    return all(name in ("checkpoint.pt", "fitted") or name.startswith(".checkpoint.pt") for name in names)


_PER_LABEL = _starts(_BOM + "label,threshold,support,predicted,")
_MODEL_JSON = _starts(r'\{\s*"format_version": \d+,\s*"written_by": "mlx')
_RECOGNISERS: dict[str, Callable[[Path], bool]] = {
    "config.yaml": _has_keys("data", "encoder", "head", "decision", "trainer", "seed", "overrides"),
    "metrics.json": _is_metrics,
    "report.html": _starts(r".*?<title>mlx report: "),
    "per_label_val.csv": _PER_LABEL,
    "per_label_test.csv": _PER_LABEL,
    "splits.json": _has_keys("ids", "keys", "held_out_in_fold"),
    "held_out.safetensors": _is_held_out,
    "checkpoint.pt": _is_checkpoint,
    "members.csv": _starts(_BOM + "member,share,map,"),
    "member_checkpoints": _holds_member_checkpoints,
    "model.json": _MODEL_JSON,
    "model": lambda path: not any(path.iterdir()) or _MODEL_JSON(path / "model.json"),
    "demo": lambda path: not any(path.iterdir()) or (path / "images" / "train_0000.png").exists(),
    "comparison.json": _has_keys("trainer", "data"),
    "result.json": _has_keys("val", "seconds"),
    "leaderboard.csv": _starts(_BOM + r"model,val_\w+,val_\w+_std,"),
}


def is_ours(path: Path, recognise: Callable[[Path], bool] | None = None) -> bool:
    """Whether mlx wrote this file or folder. By default its name says what it should hold."""
    try:
        return (recognise or _RECOGNISERS[path.name])(path)
    except (OSError, ValueError, AttributeError, TypeError, RecursionError, csv.Error, yaml.YAMLError):
        return False


def refuse_foreign(path: Path, recognise: Callable[[Path], bool] | None = None) -> None:
    """Raise if writing to `path` would destroy something that mlx did not write."""
    is_empty = not path.exists() or (path.is_file() and not path.stat().st_size)
    advice = "move it, or choose another out="
    require(
        is_empty or is_ours(path, recognise),
        f"{path}: would be replaced, but is not this command's own output; {advice}",
    )


def is_predictions(path: Path) -> bool:
    """Whether a file is what `mlx predict` writes."""
    if path.suffix.lower() != ".csv":
        return _json_lines_have(path, {"id", "labels", "scores"}) or _json_lines_have(
            path, {"id", "labels", "review", "scores"}
        )
    header, *rows = _csv_start(path)
    if header[2:3] == ["review"] and not any(cell[:1].isdecimal() for row in rows for cell in row[2:3]):
        header, *rows = (row[:2] + row[3:] for row in (header, *rows))
    are_probabilities = all(
        not cell or (0 <= float(cell) <= 1 and not cell.isdecimal()) for row in rows for cell in row[2:]
    )
    names = {from_spreadsheet_text(name).removesuffix(" (score)") for name in header[2:]}
    cells = (from_spreadsheet_text(row[1]) for row in rows if row[1:2] != [""])
    are_columns = all(cell.startswith("[") or names >= set(cell.split("|")) for cell in cells)
    return header[:2] == [_BOM + "id", "labels"] and bool(names) and are_probabilities and are_columns


def is_completion(path: Path) -> bool:
    """Whether a file is what `mlx complete` writes."""
    if path.suffix.lower() != ".csv":
        return _json_lines_have(path, {"id", "labels", "scores", "filled"})
    header, *rows = _csv_start(path)
    return header[0] == _BOM + "id" and all(
        not (float(cell) < 0 or float(cell) > 1) for row in rows for cell in row[1:]
    )


def is_explanation(path: Path) -> bool:
    """Whether a file is what `mlx explain` writes."""
    if path.suffix.lower() == ".html":
        return _starts(r".*?<title>mlx explanations: ")(path)
    return _json_lines_have(path, {"id", "labels", "explanations"})


def is_export(path: Path) -> bool:
    """Whether a file is what `mlx export` writes, by the outputs and the metadata that it has."""
    content = path.read_bytes()
    return all(mark in content for mark in (b"probabilities", b"decisions", b"\n\x06labels\x12", b"\n\x04kind\x12"))


def _json_lines_have(path: Path, keys: set[str]) -> bool:
    with path.open(encoding="utf-8") as file:
        return all(json.loads(line).keys() == keys for line in islice(file, _LINES_CHECKED))


def _csv_start(path: Path) -> Sequence[list[str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(islice(csv.reader(file), _LINES_CHECKED))


def refuse_inputs(path: Path, inputs: Iterable[str | Path | None]) -> None:
    """Raise if `path` is one of the files that the command, or the run of its model, reads."""
    same = (name for name in inputs if name and (own := Path(name).expanduser()).exists() and own.samefile(path))
    require(
        not (path.exists() and any(same)),
        f"out={path}: would replace the input, or a file that the model was trained on",
    )


def stored_config(folder: Path) -> dict[str, Any]:
    """Return the settings of the run in a folder, or nothing if its config.yaml is missing or not ours."""
    return yaml.safe_load(path.read_bytes()) if is_ours(path := folder / "config.yaml") else {}


def resumed_folder(folder: Path) -> Path:
    """Return where the run to resume lies: in the folder's unfinished replacement if there is one, or in the folder."""
    return folder / REPLACEMENT if (folder / REPLACEMENT / "checkpoint.pt").exists() else folder
