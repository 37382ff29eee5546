"""Finding mistakes in settings and file names before torch is imported, which takes seconds.

The tasks check all of this again, for callers from Python, and more that needs the components' own code.
"""

import glob
import reprlib
from pathlib import Path
from typing import Any

from mlx.base.components import allowed_values, builtin, builtin_config
from mlx.base.errors import MlxError, nearest, require
from mlx.base.member_names import parsed_member
from mlx.base.settings import Settings
from mlx.base.storage import existing, model_folder
from mlx.bundle import is_bundle
from mlx.cli.given import Config, builtin_name, given_components
from mlx.cli.idle_settings import IDLE_DATA_SETTINGS
from mlx.cli.overrides import components_in

_FILES = [
    "train",
    "val",
    "test",
    "input",
    "train_labels",
    "val_labels",
    "test_labels",
    "answers",
    "pool",
    "pool_labels",
    "descriptions",
]
_WITHOUT_A_MODEL = ("train", "compare", "inspect", "audit", "label", "upgrade")


def check(command: str, config: Config) -> None:
    Settings.of(config.get("trainer", {}))
    given = given_components(config, command)
    for setting in [*components_in(config), "preset"]:
        is_of_init_model = config.get("init") and setting in given and "_target_" not in given[setting]
        _check_options(setting, {} if is_of_init_model else config.get(setting) or {})
    _check_names(command, config)
    require(command in _WITHOUT_A_MODEL or config["model"], "name a saved model with model=")
    for folder in filter(None, [config.get("model"), config.get("init"), config.get("baseline")]):
        if not (command == "serve" and is_bundle(folder)):
            require(not is_bundle(folder), f"{folder}: is a bundle, which only mlx serve and its own tagger.py run")
            model_folder(folder)
    if (data := config.get("data")) and not data["benchmark"]:
        for setting in set(_FILES).difference(IDLE_DATA_SETTINGS.get(command, [])):
            _check_files(data[setting])
        if data["train"] and not any(map(config.get, ["model", "init", "resume"])):
            from mlx.datasets.sources import Sources  # It imports pandas, which the checks above need not wait for.

            Sources.of(data).check_columns()


def _check_options(setting: str, options: dict[str, Any]) -> None:
    """Against the component's file in configs/, or against all those of its group if it is not chosen yet."""
    group, target = setting.rpartition("_")[2], options.get("_target_")
    name = builtin_name(group, target)
    if target and not name:
        return
    files = [builtin_config(f"{group}/{choice}") for choice in ([name] if name else builtin(group))]
    known = {option for file in files for option in file} | ({"lr"} if group == "encoder" else set())
    for option, value in options.items():
        owner = f" of {setting}={name}" if name else ""
        require(option in known, f"{setting}.{option} is not an option{owner}; {nearest(option, known - {'_target_'})}")
        types = {type(file[option]) for file in files if option in file}
        if isinstance(value, str) and len(types) == 1 and (expected := types.pop()) in (bool, int, float):
            raise MlxError(f"{setting}.{option} must be {allowed_values(expected)}, not {reprlib.repr(value)}")


def _check_names(command: str, config: Config) -> None:
    for member in (config["members"] or []) if command == "train" else []:
        if isinstance(member, str) and "." not in member:
            parsed_member(member)
    for key, group in {"heads": "head", "losses": "loss"}.items():
        for name in config.get(key) or []:
            is_known = not isinstance(name, str) or "." in name or name in builtin(group)
            require(is_known, f"there is no {group} {name!r}; {nearest(str(name), builtin(group))}")


def _check_files(paths: Any) -> None:
    for path in paths if isinstance(paths, list) else [paths]:
        if isinstance(path, str) and not glob.has_magic(path) and "://" not in path:
            existing(Path(path))
