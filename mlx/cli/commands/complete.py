"""`mlx complete`."""

from mlx.cli.given import Config
from mlx.cli.saved import open_model
from mlx.display import console
from mlx.tasks.complete import complete_file


def run(config: Config) -> None:
    cells, rows = complete_file(*open_model(config), config["out"], config["overwrite"])
    console.say(f"Filled in {cells:,} unknown cells of {rows:,} rows; wrote {config['out']}")
