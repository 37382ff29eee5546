"""`mlx upgrade`."""

from mlx.base.errors import require
from mlx.cli.given import Config
from mlx.display import console
from mlx.tasks.upgrade import upgrade


def run(config: Config) -> None:
    require(config["file"], "name the pickle to convert, as in: mlx upgrade old.pickle out=new.pickle")
    upgrade(config["file"], config["out"], overwrite=config["overwrite"])
    console.say(f"Wrote {config['out']}", "bold")
