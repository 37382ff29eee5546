"""Updating a model through init= with 300 rows a round, beside retraining on everything: see docs/measurements.md."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from common import arguments, load, short, table
from scipy import sparse

import mlx
from mlx.datasets import Dataset

ROWS = 300


class Story(NamedTuple):
    """The first model's rows, those that come later, and test rows by segment."""

    first: pd.DataFrame
    later: pd.DataFrame
    tests: dict[str, pd.DataFrame]
    only_mistakes: bool = False


def frame(rows: Dataset) -> pd.DataFrame:
    names, inputs = np.array(rows.labels.names), rows.inputs
    columns = pd.DataFrame(
        {"text": inputs.items} if inputs.kind == "text" else sparse.csr_array(inputs.numbers).toarray()
    ).rename(columns=str)
    return columns.assign(labels=[names[row].tolist() for row in rows.labels.positive.toarray() > 0])


def divided(name: str, first: int, root: str) -> Story:
    splits = load(name, root)
    rows = frame(splits.train).sample(frac=1, random_state=0)
    return Story(rows[:first], rows[first:], {"all": frame(splits.test)})


def one_segment(root: str) -> Story:
    """The later rows are all short ones."""
    first, later, tests, _ = divided("reuters21578", 3000, root)
    is_short = tests["all"]["text"].str.len() < 400
    segments = {"short": tests["all"][is_short], "long": tests["all"][~is_short]}
    return Story(first, later[later["text"].str.len() < 400], tests | segments)


def later_years(root: str) -> Story:
    posts = pd.read_json(Path(root, "text/digitalgov/posts.jsonl.gz"), lines=True).sample(frac=1, random_state=0)
    is_old = posts["date"] < "2016"
    known = (counts := posts["topics"][is_old].explode().value_counts()).index[counts >= 10]
    rows = pd.DataFrame({"text": posts["title"] + ". " + posts["body"]})
    rows["labels"] = [[name for name in names if name in known] for names in posts["topics"]]
    old, new = rows[is_old], rows[~is_old]
    return Story(old[300:], new[290:], {"all": pd.concat([old[:300], new[:290]]), "old": old[:300], "new": new[:290]})


STORIES: dict[str, Callable[[str], Story]] = {
    "reuters": lambda root: divided("reuters21578", 3000, root),
    "reuters_mistakes": lambda root: divided("reuters21578", 3000, root)._replace(only_mistakes=True),
    "reuters_segment": one_segment,
    "goemotions": lambda root: divided("goemotions", 5000, root),
    "yeast": lambda root: divided("yeast", 900, root),
    "digitalgov": later_years,
}


def lived(story: Story, folder: Path) -> list[list[Any]]:
    """The first round and the last, of up to five."""
    names = sorted({name for row in story.first["labels"] for name in row})

    def known(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(labels=[[name for name in row if name in names] for row in rows["labels"]])

    def train(rows: pd.DataFrame, out: str, **more: Any) -> mlx.Model:
        text = "text" if "text" in rows else None
        return mlx.train(rows, text=text, out=folder / out, progress=False, **more).model

    first = model = train(story.first, "first")
    later, found = known(story.later), []
    if story.only_mistakes:
        later = later[[set(a) != set(b) for a, b in zip(first.predict(later), later["labels"], strict=True)]]
    for done in range(1, (rounds := min(len(later) // ROWS, 5)) + 1):
        model = train(later[(done - 1) * ROWS : done * ROWS], f"update {done}", init=model)
        if done in (1, rounds):
            retrained = train(pd.concat([story.first, later[: done * ROWS]]), f"retrained {done}")
            for segment, rows in story.tests.items():
                results = [mlx.evaluate(own, known(rows), baseline=first, new_labels=[]) for own in (model, retrained)]
                figures = [short(own.metrics["micro_f1"]) for own in (results[0].change.baseline, *results)]
                worse = (int((own.change.by_label["high"] < 0).sum()) for own in results)
                found.append([done, segment, *figures, "{}, {}".format(*worse)])
    return found


def measured(options: argparse.Namespace, name: str) -> list[list[Any]]:
    with tempfile.TemporaryDirectory() as folder:
        return [[name, *row] for row in lived(STORIES[name](options.root), Path(folder))]


if __name__ == "__main__":
    parsed = arguments(__doc__, STORIES)
    header = ["story", "rounds", "test rows", "before", "updated", "retrained", "labels that are worse"]
    table("test micro-F1", header, (row for part in parsed.parts for row in measured(parsed, part)))
