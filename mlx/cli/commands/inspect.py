"""`mlx inspect`."""

import numpy as np

from mlx.cli.launch import Config
from mlx.datasets.sources import Sources
from mlx.datasets.statistics import commonest_pairs
from mlx.display import console, summaries


def run(config: Config) -> None:
    splits, top = Sources.of(config["data"]).splits(), config["top"]
    summaries.show_data(splits.named())
    labels = splits.train.truth
    counts, known = labels.positive_counts, labels.known_counts
    rows = [
        [labels.names[j], f"{counts[j]:,}", f"{counts[j] / max(known[j], 1):.1%}", f"{len(labels) - known[j]:,}"]
        for j in np.argsort(-counts, kind="stable")[:top]
    ]
    console.table(["label", "positives", "share", "unknown"], rows)
    if len(counts) > top:
        console.say(f"... and {len(counts) - top:,} rarer labels; top= lists more", "dim")
    if pairs := commonest_pairs(labels, top):
        console.table(["commonest pairs", "", "rows"], ([one, two, f"{rows:,}"] for one, two, rows in pairs), 2)
