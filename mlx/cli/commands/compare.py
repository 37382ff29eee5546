"""`mlx compare`."""

from mlx.cli.given import Config, given_components, given_trainer, typed_keys
from mlx.datasets.sources import Sources
from mlx.tasks.compare import compare_files
from mlx.training.options import Options


def run(config: Config) -> None:
    lists = {key: config[key] for key in ("encoders", "presets", "heads", "losses", "baselines")}
    if config["encoders"] or config["presets"]:  # Beside every default head, they would take all day.
        lists |= dict.fromkeys({"heads", "losses", "baselines"} - typed_keys(config), ())
    options = Options(given_components(config, "compare"), given_trainer(config))
    compare_files(
        Sources.of(config["data"]),
        options,
        lists,
        config["out"],
        config["seeds"],
        config["metric"],
        config["overwrite"],
    )
