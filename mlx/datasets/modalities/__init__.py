"""The kinds of input. Each is one subclass of `Inputs`; a built-in one also has a file in configs/modality/."""

from functools import cache

from mlx.base.components import builtin, import_class
from mlx.base.errors import MlxError, nearest
from mlx.datasets.modalities.base import Inputs, ItemInputs
from mlx.datasets.options import ReadOptions

__all__ = ["Inputs", "ItemInputs", "item_columns", "item_modalities", "modalities", "modality"]


def modalities() -> dict[str, type[Inputs]]:
    """Every modality by its `kind`: the built-in ones, and the user-defined ones that have been imported."""
    return _built_in() | {kind: reader for kind, reader in Inputs.subclasses.items() if kind not in _built_in()}


@cache
def _built_in() -> dict[str, type[Inputs]]:
    return {kind: import_class(path) for kind, path in builtin("modality").items()}


def modality(kind: str) -> type[Inputs]:
    if kind not in (known := modalities()):
        raise MlxError(f"there is no kind of input {kind!r}; {nearest(kind, known)}, or import the class of your own")
    return known[kind]


def item_modalities() -> list[type[ItemInputs]]:
    """Return the modalities that have one whole input in one column."""
    return [reader for reader in modalities().values() if issubclass(reader, ItemInputs)]


def item_columns(options: ReadOptions) -> list[str]:
    """Return the columns that the settings name as whole inputs, such as texts and images."""
    return [name for reader in item_modalities() for name in reader.requested(options)]
