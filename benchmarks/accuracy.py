"""The tables of docs/measurements.md: the default configuration against other tools, on the standard test splits."""

import argparse
import shutil
from functools import cache, partial
from pathlib import Path

import numpy as np
import peers
from common import Figures, arguments, load, measure, repeated, short, spread, table

from mlx import metrics
from mlx.datasets import Splits
from mlx.datasets.sources import Sources

TABLES = ["emotions", "scene", "yeast", "birds", "enron", "medical"]
TABLES += ["yahoo-arts", "yahoo-business", "yahoo-education", "yahoo-health", "bibtex"]
METRICS = ["macro_f1_all_labels", "micro_f1", "map", "lrap"]
PEERS = {
    "scikit-learn logistic": peers.logistic,
    "LibMultiLabel": peers.libmultilabel,
    "extra trees": peers.extra_trees,
}
data = cache(load)


def figures(options: argparse.Namespace, name: str, tool: str) -> dict[str, np.ndarray]:
    def run(seed: int) -> Figures:
        splits = data(name, options.root)
        assert splits.test
        if tool == "mlx":
            return measure(splits, seed)
        return metrics.evaluate(splits.test.truth.dense(), *PEERS[tool](splits, seed))

    draws_numbers = tool != "scikit-learn logistic"
    return repeated(options, f"accuracy {name} {tool}", run, None if draws_numbers else 1)


def tables(options: argparse.Namespace) -> None:
    tools = ["mlx", *PEERS]
    runs = {tool: [figures(options, name, tool) for name in TABLES] for tool in tools}
    found = {tool: np.array([[run[key] for key in METRICS] for run in runs[tool]]) for tool in tools}
    rows = [
        [name, *(" / ".join(map(short, found[tool][i].mean(axis=1))) for tool in tools)]
        for i, name in enumerate(TABLES)
    ]
    table(" / ".join(METRICS), ["set", *tools], rows)
    best = np.max([found[tool].mean(axis=2) for tool in PEERS], axis=0).mean(axis=0)
    rows = [[tool, *map(spread, found[tool].mean(axis=0))] for tool in tools]
    table("mean over the sets", ["", *METRICS], [*rows, ["best peer for each set and metric", *map(short, best)]])
    keys = ["brier_uncalibrated", "brier", "calibration_error_uncalibrated", "calibration_error"]
    table(
        "mlx's probabilities, mean over the sets",
        keys,
        [[f"{np.mean([run[key] for run in runs['mlx']]):.4f}" for key in keys]],
    )


def texts(options: argparse.Namespace) -> None:
    rows = [
        [name, tool, *(spread(figures(options, name, tool)[key]) for key in METRICS[:2])]
        for name in ("reuters21578", "duee")
        for tool in ("mlx", "LibMultiLabel")
    ]
    table("texts", ["set", "tool", *METRICS[:2]], rows)


def many_labels(options: argparse.Namespace) -> None:
    keys = ["p@1", "p@3", "p@5"]
    table("xc-delicious", keys, [[spread(figures(options, "xc-delicious", "mlx")[key]) for key in keys]])


def several_inputs(options: argparse.Namespace) -> None:
    """Each input alone, and then all together. Every fifth row, from the first on, is a test row."""
    root, images = Path(options.root or ".") / "mixed", options.results / "posters"
    if not images.exists():
        shutil.unpack_archive(root / "posters/images.tar.gz", images, filter="data")
    netflix = {"train": root / "netflix/netflix_titles.csv.gz", "labels": "listed_in"}
    posters = {"train": root / "posters/IMDB_overview_genres.csv.gz", "labels": "Genre", "root": images}
    frozen = {"image_encoder": {"_target_": "timm", "frozen": True}}
    every_column = {"text": ["title", "description"], "features": "*"}
    minilm = {"_target_": "transformer", "frozen": True}
    runs: dict[str, tuple[dict, dict]] = {
        "netflix, description": (netflix | {"text": "description"}, {}),
        "netflix, all columns": (netflix | every_column, {}),
        "netflix, all columns and frozen MiniLM": (netflix | every_column, {"text_encoder": minilm}),
        "posters, plot": (posters | {"text": "Overview"}, {}),
        "posters, frozen poster": (posters | {"image": "Id"}, frozen),
        "posters, plot and frozen poster": (posters | {"text": "Overview", "image": "Id"}, frozen),
    }

    def run(data: dict, choices: dict, seed: int) -> Figures:
        rows = Sources.of(data).splits().train
        is_test = np.arange(len(rows)) % 5 == 0
        return measure(Splits(rows[np.flatnonzero(~is_test)], None, rows[np.flatnonzero(is_test)]), seed, **choices)

    found = {name: repeated(options, f"accuracy {name}", partial(run, *own)) for name, own in runs.items()}
    table(
        "several inputs",
        ["", *METRICS],
        ([name, *(spread(own[key]) for key in METRICS)] for name, own in found.items()),
    )


PARTS = {"tables": tables, "texts": texts, "several_inputs": several_inputs, "many_labels": many_labels}

if __name__ == "__main__":
    parsed = arguments(__doc__, PARTS)
    for part in parsed.parts:
        PARTS[part](parsed)
