"""`mlx explain`."""

from contextlib import closing
from functools import partial

from mlx.cli.given import Config
from mlx.cli.saved import open_model
from mlx.display import console
from mlx.display.bars import TerminalBar
from mlx.tasks.explain import explain_file


def run(config: Config) -> None:
    model, sources = open_model(config)
    options = {key: config[key] for key in ("out", "labels", "top", "rows", "overwrite")}
    with closing(TerminalBar()) as bar:
        count = explain_file(model, sources, **options, progress=partial(bar.show, "explaining"))
    console.say(f"Wrote the explanations of {count:,} rows to {config['out']}")
