"""Naming the settings that were typed, but that the command has no use for."""

import logging

from mlx.cli.overrides import key_of

log = logging.getLogger(__name__)

_SPLITS = ["train", "val", "test", "train_labels", "val_labels", "test_labels", "split"]
_OF_LABELS = ["labels", "label_names", "label_separator", "minus_one", "zero", "blank", "long", "label_value"]
_OF_LABELS += ["label_map", "new_labels"]
_OF_TRAINING = ["answers", "pool", "pool_labels", "hide_labels", "group", "date", "hierarchy", "descriptions"]
IDLE_DATA_SETTINGS = {
    "train": ["input"],
    "compare": ["input"],
    "inspect": ["input"],
    "evaluate": ["train", "train_labels", "input", *(name for name in _OF_TRAINING if name != "group")],
    "calibrate": [name for name in _OF_TRAINING if name != "answers"],
    "drift": ["train", "test", "train_labels", "test_labels", *(name for name in _OF_TRAINING if name != "answers")],
    "predict": [*_SPLITS, *_OF_LABELS, *_OF_TRAINING, "ignore"],
    "explain": [*_SPLITS, *_OF_LABELS, *_OF_TRAINING, "ignore"],
    "export": ["train", "test", "train_labels", "test_labels", *_OF_TRAINING, "ignore"],
    "label": ["val", "test", "val_labels", "test_labels", "pool", "pool_labels", "hide_labels", "group", "date"],
    "distill": ["input", *(name for name in _OF_TRAINING if name != "pool")],
    "complete": [*_SPLITS, *_OF_TRAINING],
    "suggest": [*_SPLITS, "pool", "pool_labels", "hide_labels", "group", "date", "hierarchy", "descriptions"],
}


def warn_of_idle_settings(command: str, config: dict) -> None:
    idle = {f"data.{name}": f"mlx {command} does not use it" for name in IDLE_DATA_SETTINGS.get(command, [])}
    if command not in ("predict", "complete"):
        idle["data.given"] = f"mlx {command} does not use it"
    if command == "train" and not config["init"]:
        idle["trust"] = "there is no init= model to load"
    if "out" in config and not config["out"]:
        idle["overwrite"] = "no out= is given"
    if command == "audit" and config["model"]:
        idle |= dict.fromkeys(
            ["seed", "data.pool", "data.hide_labels", "data.group", "data.date"], "the model is trained already"
        )
    if command == "suggest" and config["unit"] == "rows":
        idle |= {f"data.{name}": "unit=rows takes every row for unlabelled" for name in _OF_LABELS}
    for key in map(key_of, config["overrides"]):
        if key in idle:
            log.warning(f"{key} has no effect, since {idle[key]}")
