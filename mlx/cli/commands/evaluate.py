"""`mlx evaluate`."""

from mlx.cli.launch import Config
from mlx.cli.saved import open_model
from mlx.display import console, summaries
from mlx.tasks.results import REPORT
from mlx.training.reuse import evaluate_files


def run(config: Config) -> None:
    done = evaluate_files(*open_model(config), config["out"], config["overwrite"])
    summaries.show_results(done.evaluations)
    console.say(f"Wrote {done.folder / 'metrics.json'} and {done.folder / REPORT}", "bold")
