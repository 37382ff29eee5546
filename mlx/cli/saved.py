"""What the commands that use a saved model share."""

from mlx.cli.given import Config
from mlx.datasets.sources import Sources
from mlx.model import Model, load
from mlx.tasks.arguments import sources_for


def load_model(config: Config) -> Model:
    trainer = dict(config["trainer"])
    return load(config["model"], str(trainer.pop("device")), config["trust"], **trainer)


def open_model(config: Config) -> tuple[Model, Sources]:
    """Return the model, and the files to give it."""
    model = load_model(config)
    return model, sources_for(model, config["data"])
