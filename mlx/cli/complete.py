"""`mlx complete`."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from mlx.cli import console
from mlx.cli.launch import Config
from mlx.cli.outputs import is_csv, output_file, write_jsonl
from mlx.cli.saved import open_model
from mlx.completion import Completed, complete
from mlx.datasets import read
from mlx.datasets.labels import fold
from mlx.errors import listing
from mlx.heads import Head
from mlx.storage import write_csv

log = logging.getLogger(__name__)


def run(config: Config) -> None:
    out = output_file(config["out"], [config["data"]["input"]])
    model, sources = open_model(config)
    given = read(sources.path("input"), sources.options, "partial", model.schema)
    dataset = replace(given, labels=given.truth.aligned(model.labels))
    known = set(map(fold, model.labels))
    others = [name for name in given.truth.names if fold(name) not in known]
    names = np.array([*model.labels, *others], object)
    if others:
        log.warning(f"{given.source}: the model does not know these labels, which stay as they are: {listing(others)}")
    unknown = dataset.truth.unknown.nnz
    if not unknown:
        log.warning(f"{dataset.source}: has no unknown label; mark one with a blank or ? in a label's own column")
    if type(model.network.heads[0]).complete is Head.complete:
        log.info(
            f"head={model.architecture.head.name} goes by each row's input alone; glocal also uses its known labels"
        )

    def line(identifier: Any, row: Completed) -> dict[str, Any]:
        scores = np.where(np.isnan(row.probabilities), row.values[: len(known)], row.probabilities).tolist()
        return {
            "id": identifier,
            "labels": names[row.values > 0].tolist(),
            "scores": dict(zip(model.labels, scores, strict=True)),
            "filled": model.names(~np.isnan(row.probabilities)),
        }

    whole = zip(complete(model, dataset), given.truth.aligned(others).dense(), strict=True)
    rows = zip(
        dataset.ids.tolist(), (row._replace(values=np.append(row.values, kept)) for row, kept in whole), strict=True
    )
    if is_csv(out):
        cells = ([identifier, *(f"{value:g}" for value in row.values)] for identifier, row in rows)
        write_csv(out, [["id", *names], *cells])
    else:
        write_jsonl(out, (line(*row) for row in rows))
    console.say(f"Filled in {unknown:,} unknown cells of {len(dataset):,} rows; wrote {out}")
