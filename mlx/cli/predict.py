"""`mlx predict`."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from mlx.cli import console
from mlx.cli.launch import Config
from mlx.cli.outputs import is_csv, label_joiner, output_file, write_jsonl
from mlx.cli.saved import open_model
from mlx.datasets import stream
from mlx.errors import require
from mlx.storage import write_csv


def run(config: Config) -> None:
    out, top = config["out"] and output_file(config["out"], [config["data"]["input"]]), config["top"]
    require(top is None or (type(top) is int and top >= 0), f"top must be a whole number, not {top!r}")
    model, sources = open_model(config)
    path = sources.path("input")
    require(not (out and is_csv(out) and model.network.shortlists), f"out={out}: too many labels for CSV; use .jsonl")
    count = 0

    def predictions() -> Iterator[dict[str, Any]]:
        nonlocal count
        for part in stream(path, sources.options, model.schema):
            for identifier, line in zip(part.ids.tolist(), model.lines(part.inputs, top), strict=True):
                count += 1
                yield {"id": identifier, **line}
        require(count, f"{path}: has no rows")

    if not out:
        for line in predictions():
            print(json.dumps(line, ensure_ascii=console.out.encoding != "utf-8"))
        return
    if is_csv(out):
        write_csv(out, _table(predictions(), model.labels))
    else:
        write_jsonl(out, predictions())
    console.say(f"Wrote {count:,} predictions to {out}")


def _table(lines: Iterable[dict[str, Any]], labels: list[str]) -> Iterator[list[Any]]:
    """The id, the labels, and a column of probabilities for each label."""
    cell = label_joiner(labels)
    yield ["id", "labels", *(f"{name} (score)" if name.lower() in ("id", "labels") else name for name in labels)]
    for line in lines:
        yield [line["id"], cell(line["labels"]), *map(line["scores"].get, labels)]
