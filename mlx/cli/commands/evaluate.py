"""`mlx evaluate`."""

from mlx.cli.given import Config
from mlx.cli.saved import load_model, open_model
from mlx.display import changes, console, summaries
from mlx.evaluation import leading
from mlx.evaluation.gates import requirements, verdicts
from mlx.runs.folders import REPORT
from mlx.tasks.evaluate import enforce, evaluate_files


def run(config: Config) -> None:
    bounds = requirements(config["require"], bool(config["baseline"]))
    baseline = load_model(config | {"model": config["baseline"]}) if config["baseline"] else None
    done = evaluate_files(*open_model(config), config["out"], config["overwrite"], baseline, config["by"])
    summaries.show_results(done.evaluations)
    changes.show_comparisons(shown := leading(done.evaluations)[1], config["by"])
    console.say(f"Wrote {done.folder / 'metrics.json'} and {done.folder / REPORT}", "bold")
    for verdict in (found := verdicts(shown, bounds)):
        console.say(f"{'Passed' if verdict.is_met else 'Failed'}: {verdict.sentence}.")
    enforce(found)
