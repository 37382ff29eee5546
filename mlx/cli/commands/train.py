"""`mlx train`."""

import json
import shlex
import sys
from contextlib import closing
from typing import Any

from mlx.cli import console, summaries
from mlx.cli.launch import Config
from mlx.cli.overrides import components_in, key_of
from mlx.cli.progress import Display
from mlx.components import Component, checked_options
from mlx.members.neural.checkpoints import Interrupted
from mlx.training import Settings, train
from mlx.training.results import REPORT


def run(config: Config) -> float:
    """Return the validation macro-F1, for a sweeper to maximise."""
    settings = Settings(**checked_options(Settings, config["trainer"], "trainer"))
    Component.of("head", config["head"])  # A typo should not have to wait for the data to be read.
    choices: Config = {
        name: _typed_part(config, name) if config["init"] else config[name] for name in components_in(config)
    }
    options = {key: config[key] for key in ("out", "seed", "init", "trust", "resume", "overwrite", "overrides")}
    try:
        with closing(Display(is_demo=not config["data"]["train"])) as display:
            done = train(config["data"], settings=settings, monitor=display, **options, **choices)
    except Interrupted as stop:
        console.say(f"Stopped and saved. To go on: mlx train resume=true {shlex.quote(f'out={stop.folder}')}")
        sys.exit(128 + stop.signal_number)
    folder = done.folder
    summaries.show_results(done.evaluations)
    summaries.show_model(done.model)
    console.say()
    console.say(f"The run had already finished: {folder}" if done.was_finished else f"Saved {folder / 'model'}", "bold")
    console.say(f"To see where it is wrong, open {folder / REPORT}")
    console.say(f"To tag new rows: mlx predict {shlex.quote(f'model={folder}/model')} data.input=FILE out=tags.jsonl")
    return done.metrics["val"]["macro_f1"]


def _typed_part(config: Config, name: str) -> dict[str, Any]:
    """What the command line itself says of a component, so that the init model can fill in the rest."""
    typed, given = set(map(key_of, config["overrides"])), config[name]
    is_named = given.get("_target_") and typed & {name, f"{name}._target_", "experiment"}
    defaults = Component.of(name.rpartition("_")[2], given["_target_"]).options if is_named else given
    changed = {
        key for key, value in given.items() if key not in defaults or value != json.loads(json.dumps(defaults[key]))
    }
    return {key: value for key, value in given.items() if f"{name}.{key}" in typed or key in changed}
