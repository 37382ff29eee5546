"""`mlx predict`: from a file of new rows to a file of their labels."""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from mlx.base.components import Trust
from mlx.base.errors import require
from mlx.base.outputs import ROW_FORMATS, is_csv, label_joiner, output_file, write_jsonl, writing
from mlx.base.storage import write_csv
from mlx.calibration.review import Review
from mlx.datasets import Dataset
from mlx.datasets.sources import Sources
from mlx.model import Model
from mlx.tasks.arguments import AnyModel, opened

log = logging.getLogger(__name__)


def predict(
    model: AnyModel,
    data: Any,
    *,
    top: int | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    trust: Trust = (),
    **settings: Any,
) -> list[dict[str, Any]] | int:
    """Tag new rows, as `mlx predict` does. For rows in memory, `Model.predict_frame` gives a frame instead.

    Args:
        model: A `Model`, a `Run`, or the folder of either.
        data: The rows, in any form that `mlx.train` takes. A file is read a part at a time.
        top: Give only this many of a row's highest scores.
        out: A .jsonl or .csv file to write the predictions to, so that they need not fit in memory.
        overwrite: Replace `out`, even if mlx did not write it or someone has changed it.
        trust: Your own classes that a saved model uses; see `mlx.load`.
        settings: Any `data.*` setting by its last name, for data that differs from the training data. `given=`
            names a column of labels that are already known.

    Returns:
        `{"id", "labels", "scores"}` for each row. With `out`, the number of rows instead.

    Example:
        mlx.predict("runs/tickets", "new.csv", out="tags.csv")
    """
    model, sources = opened(predict, model, trust, {"input": data} | settings)
    return predict_file(model, sources, out, top, overwrite) if out else list(predictions(model, sources, top))


def predictions(model: Model, sources: Sources, top: int | None = None) -> Iterator[dict[str, Any]]:
    """Yield `{"id", "labels", "scores"}` for each row of the "input" file, which is read a part at a time."""
    require(top is None or (type(top) is int and top >= 0), f"top must be a whole number, not {top!r}")
    path, rows = sources.path("input"), 0
    if sources.options.given:
        warn_of_missing_links(model)
    for part in sources.stream(model.schema):
        rows += len(part)
        lines = model.lines(model.checked_inputs(part.inputs), top, given_column(part, sources))
        for identifier, line in zip(part.ids.tolist(), lines, strict=True):
            yield {"id": identifier, **line}
    require(rows, f"{path}: has no rows")


def given_column(rows: Dataset, sources: Sources) -> np.ndarray | None:
    """Return the cells of the column that `data.given` names."""
    require(rows.given is not None or not sources.options.given, f"{rows.source}: has no columns for data.given")
    return rows.given


def warn_of_missing_links(model: Model) -> None:
    if model.decider.links or model.blend.uses_known_labels or len(model.labels) < 2:
        return
    reason = "it has learned no links between its labels; mlx calibrate fits them on labelled rows"
    if model.shortlists or model.calibration.distribution:
        reason = "it scores only a shortlist" if model.shortlists else "its scores are shares that add up to 1"
    log.warning(f"known labels stay as they are, but this model scores the others by the input alone, since {reason}")


def predict_file(
    model: Model, sources: Sources, out: str | Path, top: int | None = None, overwrite: bool = False
) -> int:
    """Write the predictions to a .jsonl or .csv file, and return their number."""
    path, count = output_file(out, sources.protected_files(), ROW_FORMATS, overwrite), 0

    def counted() -> Iterator[dict[str, Any]]:
        nonlocal count
        for line in predictions(model, sources, top):
            count += 1
            yield line

    with writing(path, overwrite) as draft:
        if is_csv(path):
            lists = ["labels", "review"] if isinstance(model.rule, Review) else ["labels"]
            write_csv(draft, (_ranked_table if model.shortlists else _table)(counted(), model.labels, lists))
        else:
            write_jsonl(draft, counted())
    return count


def _table(lines: Iterable[dict[str, Any]], labels: list[str], lists: list[str]) -> Iterator[list[Any]]:
    """The id, the `lists` of names, and a column of probabilities for each label."""
    cell = label_joiner(labels)
    yield ["id", *lists, *(f"{name} (score)" if name.lower() in ("id", *lists) else name for name in labels)]
    for line in lines:
        yield [line["id"], *(cell(line[title]) for title in lists), *map(line["scores"].get, labels)]


def _ranked_table(lines: Iterable[dict[str, Any]], labels: list[str], lists: list[str]) -> Iterator[list[Any]]:
    """The id, the `lists` of names, and a label and its probability for each place of a shortlist, the best first."""
    cell = label_joiner(labels)
    for row, line in enumerate(lines):
        ranked = sorted(line["scores"].items(), key=lambda pair: -pair[1])
        if row == 0:
            places = range(1, len(ranked) + 1)
            yield ["id", *lists, *(f"{title}_{place}" for place in places for title in ("label", "score"))]
        yield [line["id"], *(cell(line[title]) for title in lists), *chain.from_iterable(ranked)]
