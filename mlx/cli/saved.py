"""What the commands that use a saved model share."""

from mlx.cli.launch import Config
from mlx.cli.sources import Sources
from mlx.errors import require
from mlx.model import Model, load


def open_model(config: Config) -> tuple[Model, Sources]:
    """The model, and the files to give it, to be read as its training data was."""
    require(config["model"], "name a saved model with model=")
    model = load(config["model"], str(config["trainer"]["device"]), config["trust"])
    return model, Sources.of(config["data"], model.reading)
