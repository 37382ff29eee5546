"""Modalities, encoders, heads, losses, members and decision rules by name.

The YAML files that ship in `configs/<group>/` are the closed list of built-in components.
"""

import inspect
import types
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import yaml

from mlx.errors import MlxError, nearest, require

_PACKAGE = Path(__file__).resolve().parent
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_WORDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text", type(None): "null"}


@cache
def builtin(group: str) -> dict[str, str]:
    """The dotted class path of each built-in component of a group."""
    configs = {file.stem: yaml.safe_load(file.read_bytes()) for file in sorted((CONFIGS / group).glob("*.yaml"))}
    return {name: config["_target_"] for name, config in configs.items() if config.get("_target_")}


def import_class(path: str) -> type:
    module, _, name = path.rpartition(".")
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise MlxError(f"cannot import {path}: {error}") from error


def class_path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def checked_options(cls: type, options: Mapping[str, Any], group: str, owner: str = "") -> dict[str, Any]:
    """All the keyword options of a class: its defaults, overridden by `options` once names and types are checked."""
    hints = get_type_hints(cls.__init__)  # type: ignore[misc]
    parameters = inspect.signature(cls).parameters.values()
    complete = {
        parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty
    }
    complete.pop("loss", None)  # A component of its own, which the head is handed when it is built.
    for name, value in options.items():
        require(name in complete, f"{group}.{name} is not an option{owner}; {nearest(name, complete)}")
        if hasattr(value, "tolist"):  # NumPy's numbers, as a grid search passes them, are not JSON.
            value = value.tolist()
        hint = hints.get(name, Any)
        require(_fits(value, hint), f"{group}.{name} must be {_described(hint)}, not {value!r}")
        complete[name] = value
    return complete


def _fits(value: Any, hint: Any) -> bool:
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, types.UnionType):
        return any(_fits(value, part) for part in parts)
    if origin is Literal:
        return value in parts
    if origin is Callable:
        return callable(value)
    if hint in (int, float):
        return isinstance(value, int | hint) and not isinstance(value, bool) and value == value
    if hint in _WORDS:
        return isinstance(value, hint)
    if origin is dict:
        return isinstance(value, dict) and all(_fits(item, parts[1]) for item in value.values())
    return origin is None or (isinstance(value, list | tuple) and all(_fits(item, parts[0]) for item in value))


def _described(hint: Any) -> str:
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, types.UnionType):
        return " or ".join(map(_described, parts))
    if origin is Literal:
        return " or ".join(map(str, parts))
    if origin is Callable:
        return "a function"
    if origin is dict:
        return f"{{name: value}}, each value {_described(parts[1])}"
    return f"a [list], each item {_described(parts[0])}" if origin else _WORDS.get(hint, str(hint))


@dataclass(frozen=True)
class Component:
    """A class and its options: the recipe from which a part is built, saved and rebuilt.

    Attributes:
        options: Includes the defaults, so that a saved model does not change when a default does.
        constants: The numbers that shape predictions but are not options. A class lists them in its own `constants`
            and reads them from the instance, which `build` gives the values that the model was saved with.
    """

    group: str
    cls: type
    options: dict[str, Any]
    constants: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, group: str, choice: "Choice", setting: str = "") -> "Component":
        """Take a built-in's name, a class, or a mapping of options that has either under `_target_`.

        Errors speak of `setting`, which is by default the group's name.
        """
        if isinstance(choice, Component):
            return choice
        options = dict(choice) if isinstance(choice, Mapping) else {"_target_": choice}
        target: Any = options.pop("_target_", None)
        require(target, f"{group} options need a '_target_' that names the {group}")
        if isinstance(target, str):
            known = builtin(group)
            require(target in known or "." in target, f"there is no {group} {target!r}; {nearest(target, known)}")
            target = import_class(known.get(target, target))
        name = cls(group, target, {}).name
        options = checked_options(target, options, setting or group, f" of {setting or group}={name}")
        return cls(group, target, options, dict(getattr(target, "constants", {})))

    @classmethod
    def from_saved(cls, group: str, saved: Mapping[str, Any], trust: Iterable[type | str] = ()) -> "Component":
        """Read what `saved` returned. A class that is not built in is imported only if it is named in `trust`."""
        name = saved["name"]
        allowed: dict[str, Any] = {item if isinstance(item, str) else class_path(item): item for item in trust}
        allowed |= builtin(group)
        require(
            name in allowed,
            f"its {group} {name!r} is not built in; if you trust that code, say trust=[{name}], "
            "or pass the class to mlx.load(..., trust=[...])",
        )
        found = cls.of(group, {**saved["options"], "_target_": allowed[name]})
        return replace(found, options=found.saved()["options"]).with_constants(saved.get("constants", {}))

    def with_constants(self, values: Mapping[str, Any]) -> "Component":
        """Return a copy in which those of `values` that the class has are in force."""
        declared = getattr(self.cls, "constants", {})
        return replace(self, constants={name: values.get(name, value) for name, value in declared.items()})

    @property
    def name(self) -> str:
        path = class_path(self.cls)
        return next((name for name, target in builtin(self.group).items() if target == path), path)

    def saved(self) -> dict[str, Any]:
        """Return it as JSON data, without the class's `unsaved_options`, which name code that only training runs."""
        options = self.options | dict.fromkeys(self.options.keys() & getattr(self.cls, "unsaved_options", ()))
        return {"name": self.name, "options": options, "constants": self.constants}

    def plain_options(self) -> dict[str, Any]:
        """Return the options as plain data, with a function's name in its place."""
        return {name: _plain(value) for name, value in self.options.items()}

    def build(self, *arguments: Any) -> Any:
        built = self.cls(*arguments, **self.options)
        if self.constants:
            built.constants = self.constants
        return built


def _plain(value: Any) -> Any:
    if callable(value):
        return class_path(value if hasattr(value, "__qualname__") else type(value))
    return list(value) if isinstance(value, tuple) else value


Choice = str | type | Mapping[str, Any] | Component
