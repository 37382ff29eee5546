"""From data to a saved model: `fit` works in memory, and `train` does all that the command does."""

from mlx.members.monitor import Monitor
from mlx.members.settings import ResolvedSettings, Settings
from mlx.training.fit import Fitted, fit
from mlx.training.outcome import Run
from mlx.training.run import train

__all__ = ["Fitted", "Monitor", "ResolvedSettings", "Run", "Settings", "fit", "train"]
