"""`mlx audit`."""

from collections import Counter

from mlx.base.errors import listing, override
from mlx.base.outputs import output_file
from mlx.cli.given import Config
from mlx.cli.saved import open_model
from mlx.datasets.sources import Sources
from mlx.display import console
from mlx.tasks.audit import cross_fitted, doubts, scored_by


def run(config: Config) -> None:
    model, sources = open_model(config) if config["model"] else (None, Sources.of(config["data"]))
    out = output_file(config["out"], sources.protected_files(), (".csv",), config["overwrite"])
    audited = scored_by(model, sources) if model else cross_fitted(sources, config["seed"], config["trainer"])
    lines, total = doubts(audited, out, config["top"], config["overwrite"])
    if lines:
        console.table(["id", "label", "given", "doubt"], ([*line[:3], f"{line.doubt:.4f}"] for line in lines[:10]), 3)
        counts = Counter(line.label for line in lines).most_common()
        console.say(f"By label: {listing(f'{name} ({count})' for name, count in counts)}")
    console.say(f"The model doubts {total:,} cells of {len(audited.ids):,} rows; wrote {len(lines):,} to {out}", "bold")
    again = override("data.answers", out)
    console.say(f"Under 'answer', write yes if the row has the label and no if not. Then train with {again}")
