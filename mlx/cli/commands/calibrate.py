"""`mlx calibrate`."""

from mlx.base.components import Component
from mlx.cli.given import Config
from mlx.cli.saved import open_model
from mlx.display import console, summaries
from mlx.tasks.calibrate import calibrate_files


def run(config: Config) -> None:
    given = config.get("decision") or {}
    decision = Component.of("decision", given) if given.get("_target_") else given
    options = {key: config[key] for key in ("out", "probabilities", "overwrite", "members")}
    done = calibrate_files(*open_model(config), decision, **options)
    if done.evaluations:
        summaries.show_results(done.evaluations)
    if config["members"]:
        summaries.show_model(done.model)
    console.say(f"Saved {done.folder / 'model'}", "bold")
