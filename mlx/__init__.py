"""Multi-label classification of images, texts and tables.

Importing this package is cheap: torch loads when a name that needs it is first used.
"""

import pkgutil
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mlx import export, metrics
    from mlx.api import audit, compare, evaluate, train
    from mlx.base.errors import MlxError
    from mlx.estimator import MultiLabelClassifier
    from mlx.model import Model, load
    from mlx.runs.callbacks import Callback, TrainingState
    from mlx.training import Run

__version__ = "0.3.0"
__all__ = ["Callback", "MlxError", "Model", "MultiLabelClassifier", "Run", "TrainingState"]
__all__ += ["audit", "compare", "evaluate", "export", "load", "metrics", "train"]

# Apple's array framework is also called mlx. Its folders go first, so that its `core` wins over our stand-in.
# Another copy of this package, such as one installed beside a checkout, must stay out.
_own = list(__path__)
__path__ = [folder for folder in pkgutil.extend_path(_own, __name__) if not Path(folder, "heads").is_dir()] + _own

_HOMES = {
    "MlxError": "mlx.base.errors",
    "Model": "mlx.model",
    "load": "mlx.model",
    "MultiLabelClassifier": "mlx.estimator",
}
_HOMES |= dict.fromkeys(["audit", "compare", "evaluate", "train"], "mlx.api") | {"Run": "mlx.training"}
_HOMES |= dict.fromkeys(["Callback", "TrainingState"], "mlx.runs.callbacks")


def __dir__() -> list[str]:
    return sorted({*__all__, *(module.name for module in pkgutil.iter_modules(_own))})


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in (module.name for module in pkgutil.iter_modules(_own)):
        return import_module(f"mlx.{name}")
    raise AttributeError(f"module 'mlx' has no attribute {name!r}")
