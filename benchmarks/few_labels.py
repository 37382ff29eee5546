"""Taggers from descriptions and a pool, with no labelled rows or a few: see docs/measurements.md.

The training rows are the pool, and the labelled ones are drawn from them at random.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, short, table

import mlx

SIZES = (0, 20, 100, 400)


def frames(folder: Path, labels: str, described: dict[str, str], suffix: str) -> list[pd.DataFrame]:
    """The training and the test rows, with only the described labels."""
    found = [pd.read_json(folder / f"{split}.{suffix}", lines=True) for split in ("train", "test")]
    return [
        rows[["text"]].assign(labels=[[name for name in row if name in described] for row in rows[labels]])
        for rows in found
    ]


def reuters(root: Path) -> tuple[list[pd.DataFrame], dict[str, Any]]:
    described = json.loads((root / "text/reuters21578/descriptions20.json").read_text())
    return frames(root / "text/reuters21578", "labels", described, "jsonl.gz"), {
        "text": "text",
        "descriptions": described,
    }


def banking(root: Path) -> tuple[list[pd.DataFrame], dict[str, Any]]:
    described = json.loads((root / "text/nlupp-banking/descriptions.json").read_text())
    return frames(root / "text/nlupp-banking", "intents", described, "jsonl"), {
        "text": "text",
        "descriptions": described,
    }


def corel5k_photos(root: Path) -> tuple[list[pd.DataFrame], dict[str, Any]]:
    found = [pd.read_csv(root / f"image/corel5k-photos/{split}.csv") for split in ("train", "test")]
    found = [rows[["file"]].assign(labels=rows["tags"].fillna("").str.split("|")) for rows in found]
    names = sorted(set(found[0]["labels"].explode()) - {""})
    return found, {"image": "file", "root": root / "image/corel5k-photos", "descriptions": names}


def measured(options: argparse.Namespace, part: str) -> list[list[str]]:
    (train, test), settings = PARTS[part](Path(options.root))
    rows = []
    for size in SIZES:
        figures = []
        for draw in range(options.seeds if size else 1):
            labelled = train.sample(size, random_state=draw) if size else None
            with tempfile.TemporaryDirectory(dir=options.results) as folder:  # Beside the first run, and its vectors.
                out = folder if size else options.results / f"pool of {part}"
                run = mlx.train(
                    labelled,
                    pool=train.drop(columns="labels"),
                    test=test,
                    out=out,
                    overwrite=True,
                    progress=False,
                    **settings,
                )
            figures.append([run.metrics["test"][name] for name in ("map", "macro_f1", "micro_f1")])
        rows.append([part, str(size), *map(short, np.mean(figures, axis=0))])
        print(*rows[-1], file=sys.stderr)
    return rows


PARTS = {part.__name__: part for part in (reuters, banking, corel5k_photos)}

if __name__ == "__main__":
    parsed = arguments(__doc__, PARTS)
    results = [row for part in parsed.parts for row in measured(parsed, part)]
    table("test figures", ["set", "labelled rows", "mAP", "macro-F1", "micro-F1"], results)
