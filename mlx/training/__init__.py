"""Training: one loop for every encoder, head and number of devices."""

from mlx.training.fit import Fitted, fit
from mlx.training.monitor import Monitor
from mlx.training.settings import Settings

__all__ = ["Fitted", "Monitor", "Settings", "fit"]
