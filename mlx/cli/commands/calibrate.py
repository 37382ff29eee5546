"""`mlx calibrate`."""

from mlx.base.components import Component
from mlx.cli.launch import Config
from mlx.cli.saved import open_model, run_folder
from mlx.display import console, summaries
from mlx.training.reuse import recalibrate


def run(config: Config) -> None:
    model, sources = open_model(config)
    options = {key: config[key] for key in ("out", "probabilities", "overwrite", "members")}
    given = config.get("decision") or {}
    decision = Component.of("decision", given) if given.get("_target_") else given
    done = recalibrate(model, run_folder(config), sources, decision, **options)
    summaries.show_results(done.evaluations)
    if config["members"]:
        summaries.show_model(done.model)
    console.say(f"Saved {done.folder / 'model'}", "bold")
