"""`mlx inspect`."""

import numpy as np

from mlx.base.errors import override, require
from mlx.base.outputs import output_file, writing
from mlx.base.storage import write_json
from mlx.cli.given import Config
from mlx.datasets import Labels
from mlx.datasets.labels.associations import EXCLUDES, IMPLIES, associations, mined_hierarchy
from mlx.datasets.labels.statistics import commonest_pairs
from mlx.datasets.sources import Sources
from mlx.display import console, summaries


def run(config: Config) -> None:
    sources, top = Sources.of(config["data"]), config["top"]
    path = config["out"] and output_file(config["out"], sources.protected_files(), (".json",), config["overwrite"])
    splits = sources.splits()
    summaries.show_splits(splits)
    if not len(splits.train):
        return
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
    _show_associations(labels, top)
    if path:
        require(
            children := mined_hierarchy(labels), "no label always implies another, so there is no hierarchy to write"
        )
        with writing(path, config["overwrite"]) as draft:
            write_json(draft, children)
        console.say(f"Wrote {path}. Check it, and train with {override('data.hierarchy', path)}")
    elif mined_hierarchy(labels):
        console.say("To write the implications without an exception as a hierarchy, add out=hierarchy.json")


def _show_associations(labels: Labels, top: int) -> None:
    found = associations(labels)
    for relation in (IMPLIES, EXCLUDES):
        if rules := [rule for rule in found if rule.relation == relation]:
            rows = (
                [labels.names[rule.first], labels.names[rule.second], f"{rule.support:,}", f"{rule.confidence:.1%}"]
                for rule in rules[:top]
            )
            console.table(["label", relation, "rows", "confidence"], rows, 2)
        if len(rules) > top:
            console.say(f"... and {len(rules) - top:,} more; top= lists them", "dim")
