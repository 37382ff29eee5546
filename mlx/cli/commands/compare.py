"""`mlx compare`."""

from mlx.cli.launch import Config
from mlx.cli.overrides import components_in, key_of
from mlx.datasets.sources import Sources
from mlx.display import summaries
from mlx.training import Settings
from mlx.training.compare import compare


def run(config: Config) -> None:
    keys = ["out", "encoders", "heads", "losses", "baselines", "seeds", "metric", "overwrite", *components_in(config)]
    if config["encoders"]:  # Each with every default head would take all day.
        typed = set(map(key_of, config["overrides"]))
        config |= {key: [] for key in ("heads", "losses", "baselines") if key not in typed}
    done = compare(
        Sources.of(config["data"]),
        settings=Settings.of(config["trainer"]),
        on_data=lambda splits: summaries.show_data(splits.named()),
        on_result=summaries.show_seconds,
        **{key: config[key] for key in keys},
    )
    summaries.show_comparison(done)
