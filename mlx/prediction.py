"""What `mlx predict` does: from a file of new rows to a file of their labels."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mlx.base.errors import require
from mlx.base.outputs import ROW_FORMATS, is_csv, label_joiner, output_file, write_jsonl, writing
from mlx.base.storage import write_csv
from mlx.calibration.review import Review
from mlx.datasets.sources import Sources
from mlx.model import Model


def predictions(model: Model, sources: Sources, top: int | None = None) -> Iterator[dict[str, Any]]:
    """Yield `{"id", "labels", "scores"}` for each row of the "input" file, which is read a part at a time."""
    require(top is None or (type(top) is int and top >= 0), f"top must be a whole number, not {top!r}")
    path, rows = sources.path("input"), 0
    for part in sources.stream(model.schema):
        rows += len(part)
        for identifier, line in zip(
            part.ids.tolist(), model.lines(model.checked_inputs(part.inputs), top), strict=True
        ):
            yield {"id": identifier, **line}
    require(rows, f"{path}: has no rows")


def predict_file(
    model: Model, sources: Sources, out: str | Path, top: int | None = None, overwrite: bool = False
) -> int:
    """Write the predictions to a .jsonl or .csv file, and return their number."""
    path, count = output_file(out, sources.protected_files(), ROW_FORMATS, overwrite), 0
    require(
        not (is_csv(path) and model.shortlists),
        f"out={out}: CSV needs every score, but the model has a shortlist; use .jsonl",
    )

    def counted() -> Iterator[dict[str, Any]]:
        nonlocal count
        for line in predictions(model, sources, top):
            count += 1
            yield line

    with writing(path, overwrite) as draft:
        if is_csv(path):
            write_csv(draft, _table(counted(), model.labels, ["labels", *["review"] * isinstance(model.rule, Review)]))
        else:
            write_jsonl(draft, counted())
    return count


def _table(lines: Iterable[dict[str, Any]], labels: list[str], lists: list[str]) -> Iterator[list[Any]]:
    """The id, the `lists` of names, and a column of probabilities for each label."""
    cell = label_joiner(labels)
    yield ["id", *lists, *(f"{name} (score)" if name.lower() in ("id", *lists) else name for name in labels)]
    for line in lines:
        yield [line["id"], *(cell(line[own]) for own in lists), *map(line["scores"].get, labels)]
