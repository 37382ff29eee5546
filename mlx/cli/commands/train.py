"""`mlx train`."""

import math
import shlex
import sys

from mlx.cli.given import Config, given_components, given_trainer
from mlx.display import console, summaries
from mlx.members.neural.checkpoints import Interrupted
from mlx.tasks.train import run_training
from mlx.training.options import Options

_PASSED_ON = ("init", "keep_labels", "trust", "resume", "overwrite", "callbacks", "trackers", "overrides")


def run(config: Config) -> float:
    """Return the validation macro-F1, for a sweeper to maximise."""
    preset = {name: value for name, value in (config.get("preset") or {}).items() if value is not None}
    options = Options(
        given_components(config, "train"),
        given_trainer(config),
        preset,
        config["members"],
        seed=config["seed"],
        has_callbacks=bool(config["callbacks"]),
    )
    sweep = config.get("sweep")
    try:
        passed = {key: config[key] for key in _PASSED_ON}
        done = run_training(
            config["data"], options, config["out"], encodings=sweep and sweep.shared_encodings(), **passed
        )
    except Interrupted as stop:
        console.say(f"Stopped and saved. To go on: mlx train resume=true {shlex.quote(f'out={stop.folder}')}")
        sys.exit(128 + stop.signal_number)
    summaries.show_run(done)
    if sweep and "val" in done.evaluations:
        sweep.validated(done.evaluations["val"])
    return done.metrics["val"]["macro_f1"] if "val" in done.metrics else math.nan
