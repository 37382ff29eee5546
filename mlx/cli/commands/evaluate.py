"""`mlx evaluate`."""

from mlx.cli.given import Config
from mlx.cli.saved import open_model
from mlx.display import console, summaries
from mlx.runs.folders import REPORT
from mlx.tasks.evaluate import evaluate_files


def run(config: Config) -> None:
    done = evaluate_files(*open_model(config), config["out"], config["overwrite"])
    summaries.show_results(done.evaluations)
    console.say(f"Wrote {done.folder / 'metrics.json'} and {done.folder / REPORT}", "bold")
