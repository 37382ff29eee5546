"""`mlx suggest`: a sheet of the rows or cells that are most worth labelling."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlx.base.components import Trust
from mlx.base.errors import nearest, require
from mlx.base.outputs import label_joiner, output_file, writing
from mlx.base.storage import write_csv
from mlx.datasets import Dataset
from mlx.datasets.answers import applied, match_answers, read_answers
from mlx.datasets.dataset import row_keys
from mlx.datasets.labels.hierarchy import conformed_labels
from mlx.datasets.modalities.base import shortened
from mlx.datasets.sources import Sources
from mlx.labelling import picks as picking
from mlx.labelling.picks import Picks, Progress
from mlx.model import Model
from mlx.tasks.arguments import AnyModel, opened

_UNITS = ("rows", "cells")


def suggest(
    model: AnyModel,
    data: Any,
    *,
    count: int = 100,
    unit: str = "rows",
    out: str | Path | None = None,
    overwrite: bool = False,
    trust: Trust = (),
    **settings: Any,
) -> pd.DataFrame:
    """Pick the rows or cells that are most worth labelling next, as `mlx suggest` does.

    Args:
        model: A `Model`, a `Run`, or the folder of either.
        data: The rows to pick from, in any form that `mlx.train` takes.
        count: How many to pick.
        unit: "rows" to label whole, or "cells" among those that `data` leaves unknown.
        out: A CSV file to write as well, for a person to fill in and for `answers=` to read.
        overwrite: Replace `out`, even if mlx did not write it or someone has changed it.
        trust: Your own classes that a saved model uses; see `mlx.load`.
        settings: Any `data.*` setting by its last name, for data that differs from the training data.

    Returns:
        The sheet as a frame, with each pick's `id`, its `input`, and an empty column for the answer.

    Example:
        mlx.suggest(run, unlabelled, count=50, out="questions.csv")
    """
    model, sources = opened(suggest, model, trust, {"input": data} | settings)
    path = output_file(out, sources.protected_files(), (".csv",), overwrite) if out else None
    (header, *lines), _ = suggestions(model, sources, count, unit, path, overwrite)
    return pd.DataFrame(lines, columns=header)


def suggestions(
    model: Model,
    sources: Sources,
    count: int,
    unit: str,
    out: Path | None,
    overwrite: bool,
    progress: Progress | None = None,
) -> tuple[list[list[Any]], int]:
    """Pick from the "input" file, passing over what is answered. Return the sheet, and the file's row count."""
    require(unit in _UNITS, f"there is no unit {unit!r}; {nearest(str(unit), _UNITS)}")
    require(count > 0, "count must be positive")
    answers = read_answers(sources.answers, model.labels)
    pool = sources.read("input", "partial" if unit == "cells" else "input", model.schema)
    keys = row_keys(pool) if answers else []
    answers = match_answers(answers, keys)
    if pool.labels is not None:
        labels = conformed_labels(pool.labels, model.label_space, pool.source)
        pool = replace(pool, labels=applied(labels, keys, answers) if answers else labels)
    elif answered := {answer.key for answer in answers if len(answer.labels) == len(model.labels)}:
        pool = pool[np.flatnonzero([key not in answered for key in keys])]
    picks = picking.suggest(model, pool, count, unit == "cells", progress)
    require(
        len(picks.rows), f"{pool.source}: has no {unit} left to label; a blank or ? in a label's own column is unknown"
    )
    sheet = _questions(model, pool[picks.rows], picks)
    if out:
        with writing(out, overwrite) as draft:
            write_csv(draft, sheet)
    return sheet, len(pool)


def _questions(model: Model, picked: Dataset, picks: Picks) -> list[list[Any]]:
    if picks.labels[0] < 0:
        return questions_about_rows(model, picked)
    pairs, names = zip(_shown(picked), picks.labels, strict=True), model.labels
    return [
        ["id", "label", "answer", "input", "key"],
        *([name, names[label], "", *rest] for (name, *rest), label in pairs),
    ]


def questions_about_rows(model: Model, picked: Dataset) -> list[list[Any]]:
    guesses = (cell or "[]" for cell in map(label_joiner(model.labels), model.predict(picked.inputs)))
    lines = ([name, "", guess, *rest] for (name, *rest), guess in zip(_shown(picked), guesses, strict=True))
    return [["id", "labels", "predicted", "input", "key"], *lines]


def _shown(picked: Dataset) -> list[list[Any]]:
    pairs = enumerate(zip(picked.ids.tolist(), row_keys(picked), strict=True))
    return [[name, shortened(picked.inputs.excerpt(row), 2000), key] for row, (name, key) in pairs]
