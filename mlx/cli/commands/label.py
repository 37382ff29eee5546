"""`mlx label`."""

from mlx.base.errors import override
from mlx.cli.given import Config
from mlx.datasets.sources import Sources
from mlx.display import console
from mlx.display.summaries import figure
from mlx.tasks.label import label_file


def run(config: Config) -> None:
    sources, out = Sources.of(config["data"]), config["out"]
    rows, unknown, agreement = label_file(sources, config["llm"], out, config["overwrite"])
    if agreement is not None:
        lines = (
            [name, *(f"{count:,}" for count in counts), figure(f1)] for name, *counts, f1 in agreement.itertuples()
        )
        console.table(["label", "people", "the model", "both", "agreement (F1)"], lines)
    unread = f", of which {unknown:,} are unknown, since their answers could not be read" if unknown else ""
    console.say(f"Wrote {rows:,} model-labelled rows to {out}{unread}.", "bold")
    settings = f"{override('data.pool', sources.path('input'))} {override('data.pool_labels', out)}"
    advice = f"To train on them, give mlx train the same descriptions and columns, and {settings}"
    console.say(advice if unknown < rows else "There is nothing to train on. Try another llm.model.")
