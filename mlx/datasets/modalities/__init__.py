"""The kinds of input. Each is one subclass of `Inputs`; a built-in one also has a file in configs/modality/."""

from functools import cache

from mlx.base.components import builtin, import_class
from mlx.base.errors import nearest, require
from mlx.datasets.modalities.base import Inputs, ItemInputs
from mlx.datasets.options import ReadOptions

__all__ = ["Inputs", "ItemInputs", "item_columns", "modalities", "modality"]


def modalities() -> dict[str, type[Inputs]]:
    """Every modality by its `kind`: the built-in ones, and those of the user's own that have been imported."""
    return _built_in() | {kind: own for kind, own in Inputs.subclasses.items() if kind not in _built_in()}


@cache
def _built_in() -> dict[str, type[Inputs]]:
    return {kind: import_class(path) for kind, path in builtin("modality").items()}


def modality(kind: str) -> type[Inputs]:
    known = modalities()
    require(
        kind in known, f"there is no kind of input {kind!r}; {nearest(kind, known)}, or import the class of your own"
    )
    return known[kind]


def item_columns(options: ReadOptions) -> list[str]:
    """Return the columns that the settings name as whole inputs, such as texts and images."""
    return [name for own in modalities().values() if issubclass(own, ItemInputs) for name in own.requested(options)]
