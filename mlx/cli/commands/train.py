"""`mlx train`."""

import json
import shlex
import sys
from contextlib import closing
from typing import Any

from mlx.base.components import Component, builtin_config
from mlx.cli.launch import Config
from mlx.cli.overrides import components_in, key_of
from mlx.display import console, summaries
from mlx.display.progress import Display
from mlx.members.neural.checkpoints import Interrupted
from mlx.training import Settings, train


def run(config: Config) -> float:
    """Return the validation macro-F1, for a sweeper to maximise."""
    settings = Settings.of(config["trainer"])
    Component.of("head", config["head"])  # A typo should not have to wait for the data to be read.
    choices: Config = {
        name: _typed_part(config, name) if config["init"] else config[name] for name in components_in(config)
    }
    is_head_chosen = any(key_of(own).partition(".")[0] == "head" for own in config["overrides"])
    if not is_head_chosen and config["head"] == builtin_config("head/linear"):
        del choices["head"]  # The default follows the data.
    keys = ("out", "seed", "init", "trust", "resume", "overwrite", "overrides", "callbacks", "trackers", "members")
    options: Config = {key: config[key] for key in keys} | {
        "preset": config.get("preset"),
        "keep_labels": config["keep_labels"],
    }
    try:
        with closing(Display(is_demo=not config["data"]["train"])) as display:
            done = train(config["data"], settings=settings, monitor=display, **options, **choices)
    except Interrupted as stop:
        console.say(f"Stopped and saved. To go on: mlx train resume=true {shlex.quote(f'out={stop.folder}')}")
        sys.exit(128 + stop.signal_number)
    summaries.show_run(done)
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
