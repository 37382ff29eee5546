"""`init=`: the saved model fills in whatever the command line leaves open."""

from dataclasses import replace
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

_FREE_ENCODER_OPTIONS = {"frozen", "augment", "dropout", "input_dropout", "train_embeddings", "skip_path"}


def open_start(config: Config, out: Path) -> Start:
    run_folder = model_folder(config["init"]).resolve().parent
    require(run_folder != out.resolve(), f"out={out}: holds the init model, which training would replace")
    model = load(config["init"], "cpu", config["trust"])
    if not (run_folder / records.SCORES).exists():
        return Start(model)
    record = records.read(run_folder, model.labels)
    return Start(model, dict(zip(record.training_keys, record.fold_of_row.tolist(), strict=True)))


def sources(config: Config, model: Model) -> Sources:
    """As the model's training file was read, but for a list of label columns, which would hide new labels."""
    labels = model.reading.labels
    is_fixed = isinstance(labels, list) and not all("*" in name for name in labels)
    return Sources.of(config["data"], replace(model.reading, labels=None if is_fixed else labels))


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
