"""`mlx suggest`."""

from contextlib import closing

from mlx.base.errors import listing, override
from mlx.base.outputs import output_file
from mlx.cli.given import Config
from mlx.cli.saved import open_model
from mlx.datasets.readers.shards import expand
from mlx.display import console
from mlx.display.bars import new_bar
from mlx.tasks.suggest import suggestions


def run(config: Config) -> None:
    (model, sources), out, unit = open_model(config), config["out"], config["unit"]
    path = output_file(out, sources.protected_files(), (".csv",), config["overwrite"])
    console.say(f"Scoring the rows of {listing(expand(sources.path('input')), 3)}.")
    with closing(new_bar()) as bar:
        (_, *picked), rows = suggestions(model, sources, config["count"], unit, path, config["overwrite"], bar.show)
    console.say(f"Picked {len(picked):,} {unit} from {rows:,} rows; wrote {out}", "bold")
    how = "yes or no under 'answer'" if unit == "cells" else "each row's names under 'labels', as a|b, or [] for none"
    again = f"{override('data.pool', expand(sources.path('input')))} {override('data.answers', [out])}"
    console.say(f"Write {how}; a blank stays unknown. Then train with these, and any earlier ones: {again}")
