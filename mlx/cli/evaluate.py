"""`mlx evaluate`."""

from mlx.cli import console, folders, summaries
from mlx.cli.launch import Config
from mlx.cli.results import REPORT, write_results
from mlx.cli.saved import open_model
from mlx.datasets import read
from mlx.evaluation import evaluate, score


def run(config: Config) -> None:
    folder = folders.output_folder(config["out"])
    folders.refuse_finished(folder, config["overwrite"])
    model, sources = open_model(config)
    if config["data"]["benchmark"] and not sources.paths["test"] and sources.path("train").endswith(".mat"):
        sources.paths["test"] = sources.paths["train"]
    roles = [role for role in ("val", "test") if sources.paths[role]] or ["test"]
    datasets = {role: read(sources.path(role), sources.options, role, model.schema) for role in roles}
    evaluations = {role: evaluate(model, score(model, dataset)) for role, dataset in datasets.items()}
    with folders.exclusive(folder):
        folders.clear(folder, folders.RESULTS)
        write_results(folder, model, evaluations, datasets[roles[-1]].ids.tolist(), datasets[roles[-1]].inputs)
    summaries.show_results(evaluations)
    console.say(f"Wrote {folder / 'metrics.json'} and {folder / REPORT}", "bold")
