"""Students beside their teachers, and int8 beside fp32: see docs/measurements.md.

A teacher is trained once, under --results. Speeds are of one thread, on the test rows, one model after the other.
"""

import argparse
import json
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, load, read, short, table
from sklearn.metrics import f1_score

import mlx
from mlx.bundle.tagger import Tagger
from mlx.datasets import Dataset, Splits

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TABLES = ("yeast", "scene", "enron")


def trained(folder: Path, train: pd.DataFrame | None, **settings: Any) -> Path:
    if not (folder / "model").exists():
        mlx.train(train, out=folder, progress=False, **settings)
    return folder


def frame(rows: Dataset) -> pd.DataFrame:
    names = np.array(rows.labels.names)
    labels = [names[row].tolist() for row in rows.labels.positive.toarray() > 0]
    return pd.DataFrame({"text": rows.inputs.items, "labels": labels})


def rate(predict: Callable[[Any], object], rows: Sequence[Any]) -> float:
    predict(rows[:8])
    started = time.perf_counter()
    predict(rows)
    return len(rows) / (time.perf_counter() - started)


def banking(root: str) -> Splits:
    return read(
        root,
        **{split: f"text/nlupp-banking/{split}.jsonl" for split in ("train", "test")},
        labels="intents",
        text="text",
    )


def compared(options: argparse.Namespace, name: str) -> list[list[str]]:
    splits = banking(options.root) if name == "banking" else load(name, options.root)
    labelled, data = None, {"benchmark": name, "root": options.root}
    if name in ("goemotions", "banking"):
        data = {"pool": frame(splits.train), "test": frame(splits.test), "text": "text"}
        labelled = data["pool"].sample(1000, random_state=0) if name == "goemotions" else data["pool"]
    settings = ({} if name == "ucmerced" else {"preset": "best", "minutes": 6}) | data | {"pool": None}
    teacher = trained(options.results / f"teacher of {name}", labelled, **settings)
    out = options.results / f"student of {name}"
    if not (out / "model").exists():
        mlx.distill(teacher, out=out, progress=False, **data)
    figures, rows = json.loads((out / "student.json").read_text()), splits.test.inputs[:1000]
    rates = {side: rate(mlx.load(folder).prediction, rows) for side, folder in (("teacher", teacher), ("student", out))}
    return [
        [
            name,
            side,
            *(short(value) for key, value in own.items() if key.startswith(("map ", "macro_f1 "))),
            f"{own['megabytes']:.1f}",
            f"{rates[side]:,.0f}",
        ]
        for side, own in figures.items()
    ]


def int8(options: argparse.Namespace) -> None:
    splits = load("goemotions", options.root)
    encoder = {"_target_": "transformer", "name": MINILM}
    model = trained(
        options.results / "minilm", frame(splits.train[:15_000]), text="text", encoder=encoder, folds=1, epochs=2
    )
    texts, truth, rows = list(splits.test.inputs.items), frame(splits.test)["labels"], []
    for name, more in {"fp32": {}, "int8": {"int8": True, "val": frame(splits.val)}}.items():
        checked = mlx.export(model, folder := options.results / f"minilm in {name}", overwrite=True, **more)
        tagger = Tagger(folder, threads=1)
        chosen = [[label in line["labels"] for label in tagger.labels] for line in tagger.predict(texts)]
        marked = [[label in row for label in tagger.labels] for row in truth]
        rates = [rate(tagger.predict, texts[:1000]), rate(partial(one_by_one, tagger), texts[:1000])]
        size = (folder / "model.onnx").stat().st_size / 1e6
        quality = short(f1_score(marked, chosen, average="macro", zero_division=0))
        rows.append([name, checked.is_int8, quality, f"{size:.0f}", *(f"{value:,.0f}" for value in rates)])
    table("fine-tuned MiniLM", ["asked for", "is int8", "test macro-F1", "MB", "rows/s in batches", "one by one"], rows)


def one_by_one(tagger: Tagger, texts: Sequence[str]) -> None:
    for text in texts:
        tagger.predict([text])


if __name__ == "__main__":
    parsed = arguments(__doc__, ["goemotions", "reuters21578", "banking", *TABLES, "ucmerced", "int8"])
    results = (row for part in parsed.parts if part != "int8" for row in compared(parsed, part))
    table("test figures", ["set", "model", "mAP", "macro-F1", "MB", "rows/s"], results)
    if "int8" in parsed.parts:
        int8(parsed)
