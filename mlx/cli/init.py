"""`init=`: the saved model fills in whatever the command line leaves open."""

import logging
from pathlib import Path
from typing import Any

from mlx.cli.launch import Config
from mlx.cli.overrides import COMPONENTS, key_of
from mlx.cli.sources import Sources
from mlx.components import Component
from mlx.errors import require
from mlx.model import Model, load, model_folder
from mlx.training import records
from mlx.training.inheritance import Start

log = logging.getLogger(__name__)

_FREE_ENCODER_OPTIONS = {"frozen", "augment", "dropout", "input_dropout", "train_embeddings", "skip_path"}


def open_start(config: Config, out: Path) -> Start:
    run_folder = model_folder(config["init"]).resolve().parent
    require(run_folder != out.resolve(), f"out={out}: holds the init model, which training would replace")
    return start_from(load(config["init"], "cpu", config["trust"]), run_folder)


def start_from(model: Model, run_folder: Path) -> Start:
    has_record = (run_folder / records.SCORES).exists()
    return Start(model, records.read(run_folder, model.labels).fold_of_key if has_record else {})


def sources(config: Config, model: Model) -> Sources:
    labels = model.reading.labels
    if not config["data"]["labels"] and isinstance(labels, list) and not all("*" in name for name in labels):
        log.info("the label columns are those of the init model; to add one, name them all with data.labels=")
    return Sources.of(config["data"], model.reading)


def choices(config: Config, model: Model) -> list[Any]:
    """The encoder, head, loss and decision for `Architecture.choose`."""
    typed, chosen = set(map(key_of, config["overrides"])), {}
    for group in COMPONENTS:
        saved, given = getattr(model.architecture, group), config[group]
        named = given["_target_"] and typed & {group, f"{group}._target_", "experiment"}
        if saved is None or (named and Component.of(group, given).cls is not saved.cls):
            require(
                group != "encoder",
                f"init={config['init']} has encoder={model.architecture.encoder.name}, which must stay",
            )
            chosen[group] = given
        else:
            options = {name: value for name, value in given.items() if f"{group}.{name}" in typed}
            chosen[group] = saved.options | options | {"_target_": saved.cls}
    if not Component.of("head", chosen["head"]).cls.takes_loss:  # type: ignore[attr-defined]
        chosen["loss"] = config["loss"]
    for name, value in model.architecture.encoder.options.items():
        is_free = name in _FREE_ENCODER_OPTIONS or chosen["encoder"][name] == value
        require(is_free, f"encoder.{name} is {value} in init={config['init']}, and cannot change")
    return list(chosen.values())
