"""Modalities, encoders, heads, losses, members and decision rules by name.

The YAML files that ship in `configs/<group>/` are the closed list of built-in components.
"""

import copy
import hashlib
import inspect
import re
import reprlib
import types
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import yaml

from mlx.base.errors import MlxError, nearest, require

_PACKAGE = Path(__file__).resolve().parents[1]
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_CONTRACTS = {"encoder": "mlx.encoders.Encoder", "head": "mlx.heads.Head", "loss": "mlx.losses.Loss"}
_WORDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text", type(None): "null"}


def _blueprints() -> types.ModuleType:
    """It needs torch, which checking a command's settings must not wait for."""
    return import_module("mlx.base.blueprints")


def builtin_config(name: str) -> dict[str, Any]:
    """Return the content of a file in configs/, such as "train" or "data/yeast"."""
    return copy.deepcopy(_parsed(CONFIGS / f"{name}.yaml"))


@cache
def _parsed(file: Path) -> dict[str, Any]:
    return yaml.safe_load(file.read_bytes())


@cache
def builtin(group: str) -> dict[str, str]:
    """The dotted class path of each built-in component of a group."""
    configs = {file.stem: _parsed(file) for file in sorted((CONFIGS / group).glob("*.yaml"))}
    return {name: config["_target_"] for name, config in configs.items() if config.get("_target_")}


def import_class(path: str) -> type:
    module, _, name = path.rpartition(".")
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise MlxError(f"cannot import {path}: {error}") from error


def resolved_function(setting: Any) -> Callable[..., Any] | None:
    """Return the function or class that a setting is, or names by its dotted path. None for any other value."""
    found = import_class(setting) if isinstance(setting, str) and "." in setting else setting
    return found if callable(found) else None


def class_path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def plain(value: Any) -> Any:
    """Return a setting as plain data, with the name of a function, a class or a module in its place."""
    if isinstance(value, partial):
        given = [*map(repr, value.args), *(f"{name}={plain(argument)!r}" for name, argument in value.keywords.items())]
        return f"{plain(value.func)}({', '.join(given)})" if given else plain(value.func)
    if callable(value):
        return class_path(value if hasattr(value, "__qualname__") else type(value))
    return list(value) if isinstance(value, tuple) else value


def identity(value: Any, with_values: bool = False) -> Any:
    """Return `plain(value)`, with a digest of a module's layers or of the code of a function that has no home.

    Args:
        with_values: A module's tensors and settings count too. Otherwise they do not, since they may be random.
    """
    if hasattr(value, "state_dict") and not isinstance(value, type):
        settings = {name: setting for name, setting in vars(value).items() if isinstance(setting, int | float | str)}
        content = (
            [value, settings, [tensor.tolist() for tensor in value.state_dict().values()]] if with_values else [value]
        )
    elif inspect.isfunction(value) and ("<" in value.__qualname__ or value.__module__ == "__main__"):
        code = value.__code__
        content = [
            code.co_code,
            code.co_names,
            [constant for constant in code.co_consts if not inspect.iscode(constant)],
        ]
    else:
        return plain(value)
    text = re.sub(r" at 0x\w+", "", repr(content))
    return f"{plain(value)} #{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def is_plain_torch(group: str, target: Any) -> bool:
    """Whether a choice of encoder, head or loss is a torch module or a function, and so needs a wrapper."""
    if group not in _CONTRACTS or (target := resolved_function(target)) is None:
        return False
    if not isinstance(target, type):
        return not isinstance(target, import_class(_CONTRACTS[group]))
    return issubclass(target, import_class("torch.nn.Module")) and not issubclass(
        target, import_class(_CONTRACTS[group])
    )


def _wrapped(wrapper: type, target: Any, options: dict[str, Any], setting: str) -> dict[str, Any]:
    """The options of the wrapper around `target`. A class or a function keeps those that it takes itself."""
    is_built = hasattr(target, "state_dict") and not isinstance(target, type)
    takes = [] if is_built else inspect.signature(target).parameters
    for_wrapper = inspect.signature(wrapper).parameters
    for name in options:
        known = {*takes, *for_wrapper} - {"module"}
        require(name in known, f"{setting}.{name} is not an option of {plain(target)}; {nearest(name, known)}")
    taken = {name: options.pop(name) for name in list(options) if name in takes}
    return options | {"module": partial(target, **taken) if taken else target}


def checked_options(cls: type, options: Mapping[str, Any], group: str, owner: str = "") -> dict[str, Any]:
    """All the keyword options of a class: its defaults, overridden by `options` once names and types are checked."""
    hints = get_type_hints(cls.__init__)  # type: ignore[misc]
    parameters = inspect.signature(cls).parameters.values()
    complete = {
        parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty
    }
    complete.pop("loss", None)  # A component of its own, which the head is handed when it is built.
    for name, value in options.items():
        if name not in complete:
            raise MlxError(f"{group}.{name} is not an option{owner}; {nearest(name, complete)}")
        if hasattr(value, "tolist") and not hasattr(
            value, "requires_grad"
        ):  # NumPy's numbers, as a grid search passes them, are not JSON.
            value = value.tolist()
        hint = hints.get(name, Any)
        require(_fits(value, hint), f"{group}.{name} must be {allowed_values(hint)}, not {reprlib.repr(value)}")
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


def allowed_values(hint: Any) -> str:
    """Return a type annotation in words."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, types.UnionType):
        return " or ".join(map(allowed_values, parts))
    if origin is Literal:
        return " or ".join(map(str, parts))
    if origin is Callable:
        return "a function"
    if origin is dict:
        return f"{{name: value}}, each value {allowed_values(parts[1])}"
    return f"a [list], each item {allowed_values(parts[0])}" if origin else _WORDS.get(hint, str(hint))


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
    def of(cls, group: str, choice: "Choice", setting: str = "", kind: str = "") -> "Component":
        """Take a built-in's name, a class, a torch module, or a mapping of options with one under `_target_`.

        Args:
            setting: What errors call it; by default the group's name.
            kind: For an encoder that is a plain torch module, the kind of input that it gets.
        """
        if isinstance(choice, Component):
            return choice
        options = dict(choice) if isinstance(choice, Mapping) else {"_target_": choice}
        target: Any = options.pop("_target_", None)
        require(target, f"{group} options need a '_target_' that names the {group}")
        if isinstance(target, str):
            known = builtin(group)
            if target not in known and "." not in target:
                raise MlxError(f"there is no {group} {target!r}; {nearest(target, known)}")
            target = import_class(known.get(target, target))
        if is_plain_torch(group, target):
            wrapper = builtin("wrapper").get(f"{kind or group}_module")
            require(wrapper, f"{setting or group}={plain(target)}: a plain torch module cannot take this place")
            options = _wrapped(import_class(wrapper or ""), target, options, setting or group)
            target = import_class(wrapper or "")
        advice = f'pass its class with the options, as in {{"_target_": {type(target).__name__}, ...}}'
        is_ours = any(base.__module__.startswith("mlx.") for base in type(target).__mro__)
        if not is_ours:
            advice = "pass a name, a class or a torch module" if group in _CONTRACTS else "pass a name or a class"
        require(isinstance(target, type), f"{setting or group} cannot be a {type(target).__name__} object; {advice}")
        name = cls(group, target, {}).name
        options = checked_options(target, options, setting or group, f" of {setting or group}={name}")
        return cls(group, target, options, dict(getattr(target, "constants", {})))

    @classmethod
    def from_saved(cls, group: str, saved: Mapping[str, Any], trust: Iterable[type | str] = ()) -> "Component":
        """Read what `saved` returned. A class that is not built in is imported only if it is named in `trust`."""
        name, options, trust = saved["name"], dict(saved["options"]), list(trust)
        allowed: dict[str, Any] = {plain(item): item for item in trust}
        allowed |= builtin(group) | builtin("wrapper")
        require(
            name in allowed,
            f"its {group} {name!r} is not built in; if you trust that code, say trust=[{name}], "
            "or pass the class to mlx.load(..., trust=[...])",
        )
        if name in builtin("wrapper"):
            options["module"] = _blueprints().rebuild(options["module"], trust)
        found = cls.of(group, {**options, "_target_": allowed[name]})
        return replace(found, options=found._without_unsaved()).with_constants(saved.get("constants", {}))

    def with_constants(self, values: Mapping[str, Any]) -> "Component":
        """Return a copy in which those of `values` that the class has are in force."""
        declared = getattr(self.cls, "constants", {})
        return replace(self, constants={name: values.get(name, value) for name, value in declared.items()})

    @property
    def name(self) -> str:
        path, known = class_path(self.cls), builtin(self.group) | builtin("wrapper")
        return next((name for name, target in known.items() if target == path), path)

    @property
    def is_wrapper(self) -> bool:
        """Whether it only adapts a plain torch module, which is its option `module`."""
        return self.name in builtin("wrapper")

    @property
    def title(self) -> str:
        """What to call it in front of a user."""
        return plain(self.options["module"]) if self.is_wrapper else self.name

    def trust_needed(self) -> list[str]:
        """Return what `from_saved` must be told to trust."""
        if self.is_wrapper:
            return _blueprints().trust_needed(self.saved()["options"]["module"])
        return [] if self.name in builtin(self.group) else [self.name]

    def _without_unsaved(self) -> dict[str, Any]:
        return self.options | dict.fromkeys(self.options.keys() & getattr(self.cls, "unsaved_options", ()))

    def saved(self) -> dict[str, Any]:
        """Return it as JSON data, without the class's `unsaved_options`, which name code that only training runs."""
        options = self._without_unsaved()
        if self.is_wrapper and options["module"] is not None:
            options["module"] = _blueprints().describe(options["module"])
        return {"name": self.name, "options": options, "constants": self.constants}

    def plain_options(self) -> dict[str, Any]:
        """Return the options as plain data, with a function's name in its place."""
        return {name: plain(value) for name, value in self.options.items()}

    def identity(self) -> dict[str, Any]:
        """Like `plain_options`, but two modules of one class, or two lambdas, differ where their content does."""
        return {name: identity(value, with_values=self.group == "loss") for name, value in self.options.items()}

    def build(self, *arguments: Any) -> Any:
        built = self.cls(*arguments, **self.options)
        if self.constants:
            built.constants = self.constants
        return built


Choice = str | type | Callable[..., Any] | Mapping[str, Any] | Component
Trust = Iterable[Any] | str | type  # Classes, modules or dotted paths, or just one.


def as_list(given: Any) -> list[Any]:
    """Return a setting that takes a list as one, although a single item or None was given."""
    if given is None:
        return []
    return [given] if isinstance(given, str) or callable(given) or not isinstance(given, Iterable) else list(given)
