"""`mlx distill`."""

from mlx.cli.given import Config, given_components, given_trainer
from mlx.display import summaries
from mlx.model import load
from mlx.tasks.distill import distill_files
from mlx.training.options import Options


def run(config: Config) -> None:
    options = Options(given_components(config, "distill"), given_trainer(config), seed=config["seed"])
    teacher = load(config["model"], options.settings.device, config["trust"])
    passed = (config[key] for key in ("max_mb", "out", "overwrite"))
    summaries.show_student(distill_files(teacher, config["data"], options, *passed))
