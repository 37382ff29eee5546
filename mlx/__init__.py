"""Multi-label classification of images, texts and tables.

Importing this package is cheap: torch loads when a name that needs it is first used.
"""

import pkgutil
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlx.base.version import __version__ as __version__

if TYPE_CHECKING:
    from mlx import export, metrics
    from mlx.base.errors import MlxError
    from mlx.estimator import MultiLabelClassifier
    from mlx.model import Model, load
    from mlx.runs.callbacks import Callback, TrainingState
    from mlx.runs.run import Run
    from mlx.tasks.audit import audit
    from mlx.tasks.calibrate import calibrate
    from mlx.tasks.compare import compare
    from mlx.tasks.complete import complete
    from mlx.tasks.distill import distill
    from mlx.tasks.drift import drift
    from mlx.tasks.evaluate import evaluate
    from mlx.tasks.explain import explain
    from mlx.tasks.label import label
    from mlx.tasks.predict import predict
    from mlx.tasks.suggest import suggest
    from mlx.tasks.train import train
    from mlx.tasks.upgrade import upgrade

__all__ = ["Callback", "MlxError", "Model", "MultiLabelClassifier", "Run", "TrainingState", "export", "load", "metrics"]
__all__ += [
    "audit",
    "calibrate",
    "compare",
    "complete",
    "distill",
    "drift",
    "evaluate",
    "explain",
    "label",
    "predict",
    "suggest",
    "train",
    "upgrade",
]

# Apple's array framework is also called mlx. Its folders go first, so that its `core` wins over our stand-in.
# Another copy of this package, such as one installed beside a checkout, must stay out.
_OURS = list(__path__)
__path__ = [folder for folder in pkgutil.extend_path(_OURS, __name__) if not Path(folder, "heads").is_dir()] + _OURS

_HOMES = {name: f"mlx.tasks.{name}" for name in __all__ if name.islower() and name not in ("export", "metrics")} | {
    "load": "mlx.model",
    "Callback": "mlx.runs.callbacks",
    "MlxError": "mlx.base.errors",
    "Model": "mlx.model",
    "MultiLabelClassifier": "mlx.estimator",
    "Run": "mlx.runs.run",
    "TrainingState": "mlx.runs.callbacks",
}


def __dir__() -> list[str]:
    return sorted({*__all__, *(module.name for module in pkgutil.iter_modules(_OURS))})


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in (module.name for module in pkgutil.iter_modules(_OURS)):
        return import_module(f"mlx.{name}")
    raise AttributeError(f"module 'mlx' has no attribute {name!r}")
