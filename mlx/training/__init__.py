"""From data to a saved model: `fit` works in memory, and `train` does all that the command does."""

from mlx.members.listener import RunListener
from mlx.members.settings import ResolvedSettings, Settings
from mlx.runs.run import Run
from mlx.tasks.train import train
from mlx.training.fit import Fitted, fit

__all__ = ["Fitted", "ResolvedSettings", "Run", "RunListener", "Settings", "fit", "train"]
