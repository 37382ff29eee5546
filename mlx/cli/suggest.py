"""`mlx suggest`."""

import shlex
from dataclasses import replace
from typing import Any

import numpy as np

from mlx.cli import console
from mlx.cli.launch import Config
from mlx.cli.outputs import label_joiner, questions_file
from mlx.cli.saved import open_model
from mlx.datasets import Dataset, read
from mlx.datasets.answers import applied, located, read_answers
from mlx.datasets.dataset import row_keys
from mlx.datasets.excerpts import excerpt
from mlx.errors import nearest, require
from mlx.model import Model
from mlx.storage import write_csv
from mlx.suggesting import Picks, suggest

_UNITS = ("rows", "cells")


def run(config: Config) -> None:
    out, unit = questions_file(config["out"]), config["unit"]
    require(unit in _UNITS, f"there is no unit {unit!r}; {nearest(str(unit), _UNITS)}")
    require(config["count"] > 0, "count must be positive")
    model, sources = open_model(config)
    path, answers = sources.path("input"), read_answers(sources.answers, model.labels)
    pool = read(path, sources.options, "partial" if unit == "cells" else "input", model.schema)
    keys = row_keys(pool) if answers else []
    answers = located(answers, keys)
    if pool.labels is not None:
        labels = pool.labels.aligned(model.labels)
        pool = replace(pool, labels=applied(labels, keys, answers) if answers else labels)
    elif answered := {answer.key for answer in answers if len(answer.labels) == len(model.labels)}:
        pool = pool[np.flatnonzero([key not in answered for key in keys])]
    picks = suggest(model, pool, config["count"], cells=unit == "cells")
    require(len(picks.rows), f"{path}: has no {unit} left to label; a blank or ? in a label's own column is unknown")
    write_csv(out, _questions(model, pool[picks.rows], picks))

    console.say(f"Picked {len(picks.rows):,} {unit} from {len(pool):,} rows; wrote {out}", "bold")
    how = "yes or no under 'answer'" if unit == "cells" else "each row's names under 'labels', as a|b, or [] for none"
    again = shlex.join([f"data.pool=[{path}]", f"data.answers=[{out}]"])
    console.say(f"Write {how}; a blank stays unknown. Then train with these, and any earlier ones: {again}")


def _questions(model: Model, picked: Dataset, picks: Picks) -> list[list[Any]]:
    rows = [
        [name, excerpt(picked.inputs, row, length=2000), key]
        for row, (name, key) in enumerate(zip(picked.ids.tolist(), row_keys(picked), strict=True))
    ]
    if picks.labels[0] >= 0:
        names = model.labels
        lines = ([name, names[label], "", *rest] for (name, *rest), label in zip(rows, picks.labels, strict=True))
        return [["id", "label", "answer", "input", "key"], *lines]
    guesses = (cell or "[]" for cell in map(label_joiner(model.labels), model.predict(picked.inputs)))
    lines = ([name, "", guess, *rest] for (name, *rest), guess in zip(rows, guesses, strict=True))
    return [["id", "labels", "predicted", "input", "key"], *lines]
