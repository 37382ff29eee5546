"""Keeps the import paths and names of earlier releases working, for programs and for pickles.

Nothing in the package uses them. tests/releases/ holds each release's list.
"""

import functools
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar

_COMMANDS = [
    "audit",
    "calibrate",
    "compare",
    "complete",
    "evaluate",
    "export",
    "inspect",
    "predict",
    "serve",
    "suggest",
]
_PARSING = ["feature_columns", "label_columns", "label_lists", "numbers", "table"]

# An old module, and the ones that now have its contents.
MOVED_MODULES = {
    "mlx.auditing": ["mlx.labelling.suspects"],
    "mlx.completion": ["mlx.labelling.complete"],
    "mlx.suggesting": ["mlx.labelling.picks"],
    "mlx.network": ["mlx.members.neural.network", "mlx.members.scorer"],
    "mlx.plots": ["mlx.training.plots"],
    **{f"mlx.cli.{name}": [f"mlx.cli.commands.{name}", "mlx.labelling.audit"] for name in _COMMANDS},
    "mlx.cli.train": ["mlx.cli.commands.train", "mlx.training.results"],
    **{f"mlx.cli.{name}": [f"mlx.display.{name}"] for name in ("console", "progress", "summaries")},
    "mlx.cli.extras": ["mlx.errors"],
    "mlx.cli.folders": ["mlx.training.folders"],
    "mlx.cli.init": [],
    "mlx.cli.outputs": ["mlx.outputs"],
    "mlx.cli.results": ["mlx.training.results"],
    "mlx.cli.sources": ["mlx.datasets.sources"],
    **{f"mlx.datasets.{name}": [f"mlx.datasets.parsing.{name}"] for name in _PARSING},
    "mlx.datasets.excerpts": ["mlx.datasets.modalities.image_decoding"],
    "mlx.datasets.images": [
        "mlx.datasets.modalities.image_files",
        "mlx.datasets.modalities.image_decoding",
        "mlx.datasets.loading",
    ],
    "mlx.export.entrances": [],
    **{f"mlx.training.{name}": [f"mlx.members.{name}"] for name in ("folds", "monitor", "settings", "svm")},
    "mlx.training.cluster": ["mlx.members.cluster", "mlx.processes"],
    **{f"mlx.training.{name}": [f"mlx.members.neural.{name}"] for name in ("loop", "optimisation")},
    "mlx.training.checkpoints": ["mlx.members.neural.checkpoints", "mlx.members.neural.signals"],
    "mlx.training.batching": ["mlx.members.neural.batches"],
    "mlx.training.inheritance": ["mlx.training.warm_start"],
    "mlx.training.skip_path": ["mlx.members.weights"],
}

Decorated = TypeVar("Decorated")


def moved_names(module: str) -> Callable[[str], Any]:
    """Return a module's `__getattr__`, which finds the names that it used to have."""

    def find(name: str) -> Any:
        if not name.startswith("__") and name in (old := vars(import_module("mlx.compat.release_0_1"))):
            return old[name]
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


def renamed_arguments(**new_names: str) -> Callable[[Decorated], Decorated]:
    """Let a function or a class also take keyword arguments by their old names."""

    def decorate(target: Any) -> Any:
        function = vars(target)["__init__"] if isinstance(target, type) else target

        @functools.wraps(function)
        def accepting(*arguments: Any, **keywords: Any) -> Any:
            return function(*arguments, **{new_names.get(name, name): value for name, value in keywords.items()})

        if isinstance(target, type):
            target.__init__ = accepting  # type: ignore[misc]
        decorated: Any = target if isinstance(target, type) else accepting
        decorated.renamed_arguments = new_names
        return decorated

    return decorate


def renamed_attribute(new_name: str) -> Any:
    """Return a property that reads and writes the attribute `new_name`."""
    return property(lambda self: getattr(self, new_name), lambda self, value: setattr(self, new_name, value))


class _MovedModule(ModuleType):
    """Setting one of its names, such as a constant, also sets it where the code now lives."""

    def __setattr__(self, name: str, value: Any) -> None:
        homes = [] if name.startswith("__") else map(import_module, MOVED_MODULES[self.__name__])
        for module in [self, *(home for home in homes if name in vars(home))]:
            vars(module)[name] = value


class _MovedModuleFinder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED_MODULES else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _MovedModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        for home in map(import_module, reversed(MOVED_MODULES[module.__name__])):
            vars(module).update({name: value for name, value in vars(home).items() if not name.startswith("__")})
        vars(module)["__getattr__"] = moved_names(module.__name__)


sys.meta_path.append(_MovedModuleFinder())
