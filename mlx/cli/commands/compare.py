"""`mlx compare`."""

from mlx.cli import console, summaries
from mlx.cli.launch import Config
from mlx.cli.overrides import components_in
from mlx.components import checked_options
from mlx.datasets.sources import Sources
from mlx.training import Settings
from mlx.training.compare import compare


def run(config: Config) -> None:
    keys, metric = ["out", "heads", "losses", "baselines", "seeds", "metric", *components_in(config)], config["metric"]
    done = compare(
        Sources.of(config["data"]),
        settings=Settings(**checked_options(Settings, config["trainer"], "trainer")),
        on_data=lambda splits: summaries.show_data(splits.named()),
        on_result=lambda name, seed, seconds: console.say(f"{name}, seed {seed}: {seconds:.1f} s", "dim"),
        **{key: config[key] for key in keys},
    )
    shown = list(dict.fromkeys([("val", metric), *((done.splits[-1], name) for name in (metric, "micro_f1", "map"))]))

    def row(name: str) -> list[str]:
        cells = ("{:.3f}±{:.3f}".format(*done.spread(name, *column)).replace("0.", ".") for column in shown)
        return [name, *cells, f"{done.seconds(name):.1f}"]

    console.table(["model", *(f"{split}\n{name}" for split, name in shown), "s"], map(row, done.results))
    console.say(f"Ranked on validation {metric} alone. The best mlx model: {done.best}", "bold")
