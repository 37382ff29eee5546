"""What the commands that use a saved model share."""

from dataclasses import replace
from pathlib import Path

from mlx.base.errors import require
from mlx.base.ownership import stored_config
from mlx.cli.launch import Config
from mlx.datasets.sources import Sources, named_files
from mlx.model import Model, load, model_folder


def load_model(config: Config) -> Model:
    require(config["model"], "name a saved model with model=")
    trainer = dict(config["trainer"])
    return load(config["model"], str(trainer.pop("device")), config["trust"], **trainer)


def open_model(config: Config) -> tuple[Model, Sources]:
    """Return the model, and the files to give it, to be read as its training data was."""
    model = load_model(config)
    trained_on = named_files(stored_config(run_folder(config)).get("data", {}))
    return model, replace(Sources.of(config["data"], model.reading), also_protected=trained_on)


def run_folder(config: Config) -> Path:
    """Return the folder that holds the model's own, and perhaps the records of its run."""
    return model_folder(config["model"]).resolve().parent
