"""`mlx calibrate`."""

from mlx.cli.launch import Config
from mlx.cli.overrides import key_of
from mlx.cli.saved import open_model, run_folder
from mlx.display import console, summaries
from mlx.training.reuse import recalibrate


def run(config: Config) -> None:
    model, sources = open_model(config)
    options = {key: config[key] for key in ("decision", "out", "probabilities", "overwrite", "members")}
    if config["members"] and not any(key_of(own).startswith("decision") for own in config["overrides"]):
        options["decision"] = model.architecture.decision
    done = recalibrate(model, run_folder(config), sources, **options)
    summaries.show_results(done.evaluations)
    if config["members"]:
        summaries.show_model(done.model)
    console.say(f"Saved {done.folder / 'model'}", "bold")
