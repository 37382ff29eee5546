"""`mlx complete`."""

import logging
from typing import Any

import numpy as np

from mlx.cli import console
from mlx.cli.launch import Config
from mlx.cli.outputs import is_csv, output_file, write_jsonl
from mlx.cli.saved import open_model
from mlx.completion import Completed, complete
from mlx.datasets import read
from mlx.heads import Head
from mlx.storage import write_csv

log = logging.getLogger(__name__)


def run(config: Config) -> None:
    out = output_file(config["out"], [config["data"]["input"]])
    model, sources = open_model(config)
    dataset = read(sources.path("input"), sources.options, "test", model.schema)
    unknown = dataset.truth.unknown.nnz
    if not unknown:
        log.warning(f"{dataset.source}: has no unknown label; mark one with a blank or ? in a label's own column")
    if type(model.network.heads[0]).complete is Head.complete:
        log.info(
            f"head={model.architecture.head.name} goes by each row's input alone; glocal also uses its known labels"
        )

    def line(identifier: Any, row: Completed) -> dict[str, Any]:
        scores = np.where(np.isnan(row.probabilities), row.values, row.probabilities).tolist()
        return {
            "id": identifier,
            "labels": model.names(row.values > 0),
            "scores": dict(zip(model.labels, scores, strict=True)),
            "filled": model.names(~np.isnan(row.probabilities)),
        }

    rows = zip(dataset.ids.tolist(), complete(model, dataset), strict=True)
    if is_csv(out):
        cells = ([identifier, *(f"{value:g}" for value in row.values)] for identifier, row in rows)
        write_csv(out, [["id", *model.labels], *cells])
    else:
        write_jsonl(out, (line(*row) for row in rows))
    console.say(f"Filled in {unknown:,} unknown cells of {len(dataset):,} rows; wrote {out}")
