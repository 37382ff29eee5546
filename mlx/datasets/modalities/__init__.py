"""The kinds of input. Each is one subclass of `Inputs`, and one file in configs/modality/."""

from functools import cache

from mlx.components import builtin, import_class
from mlx.datasets.modalities.base import Inputs, ItemInputs
from mlx.datasets.options import ReadOptions
from mlx.errors import nearest, require

__all__ = ["Inputs", "ItemInputs", "item_columns", "modalities", "modality"]


@cache
def modalities() -> dict[str, type[Inputs]]:
    """Every built-in modality, by its `kind`."""
    return {kind: import_class(path) for kind, path in builtin("modality").items()}


def modality(kind: str) -> type[Inputs]:
    known = modalities()
    require(kind in known, f"there is no kind of input {kind!r}; {nearest(kind, known)}")
    return known[kind]


def item_columns(options: ReadOptions) -> list[str]:
    """Return the columns that the settings name as whole inputs, such as texts and images."""
    return [name for own in modalities().values() if issubclass(own, ItemInputs) for name in own.requested(options)]
