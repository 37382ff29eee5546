"""A torch module's structure as JSON data, so that a user's own module can be saved without a pickle.

A blueprint has each layer's class and attributes. Of the tensors in the `state_dict`, it has only the shapes.
"""

import enum
import inspect
import math
import pkgutil
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from mlx.base.errors import MlxError, first_line, require

_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset, torch.Size)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict)}
_FUNCTIONS = {f"torch.{name}": getattr(torch, name) for name in ("relu", "sigmoid", "tanh")} | {
    f"torch.nn.functional.{name}": function
    for name, function in vars(F).items()
    if name[0] != "_" and getattr(function, "__module__", "") in ("torch", "torch._C._nn", "torch.nn.functional")
}
_DTYPES = {name: dtype for name, dtype in vars(torch).items() if isinstance(dtype, torch.dtype)}
_TORCH_LAYERS = "torch.nn.modules."


def describe(module: nn.Module) -> dict[str, Any]:
    """Return the module's blueprint, or refuse it with the attribute that cannot be described."""
    return _Writer(module).write(module, type(module).__name__)


def rebuild(blueprint: dict[str, Any], trust: Iterable[Any]) -> nn.Module:
    """Return the module, ready for its `state_dict`. No constructor of the user's is run.

    Args:
        trust: Classes, modules or dotted paths. Each also vouches for the other classes and functions of its package.
            torch's own layers need none.
    """
    return _Reader(partial(_trusted, list(trust), trust_needed(blueprint))).read(blueprint)


def check(module: nn.Module) -> None:
    """Refuse a module that would not load again, before any time goes into training it."""
    writer = _Writer(module)
    blueprint = writer.write(module, type(module).__name__)
    try:
        _Reader(writer.code.__getitem__).read(blueprint).load_state_dict(module.state_dict())
    except (RuntimeError, TypeError, AttributeError) as error:
        raise MlxError(f"it would not load again: {first_line(error)}") from error


def trust_needed(blueprint: dict[str, Any]) -> list[str]:
    """Return the fewest dotted paths with which `rebuild` accepts the blueprint."""
    first_of: dict[str, str] = {}
    for path in _code_paths(blueprint):
        if not (path in _FUNCTIONS or path.startswith(_TORCH_LAYERS)):
            first_of.setdefault(path if "<locals>" in path else _package(path), path)
    return list(first_of.values())


def _code_paths(part: object) -> Iterator[str]:
    if isinstance(part, dict) and "code" in part:
        yield part["code"]
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from _code_paths(inner)


def _path(code: Any) -> str:
    known = (path for path, function in _FUNCTIONS.items() if function is code)
    return next(known, f"{code.__module__}.{code.__qualname__}")


def _package(path: str) -> str:
    return path.partition(".")[0]


def _trusted(trust: list[Any], needed: list[str], path: str) -> Any:
    """Return the class or function at a dotted path, or refuse it if nothing in `trust` covers it."""
    if path in _FUNCTIONS:
        return _FUNCTIONS[path]
    layers = [type(layer) for item in trust if isinstance(item, nn.Module) for layer in item.modules()]
    given = {_path(code): code for code in [*layers, *trust] if hasattr(code, "__qualname__")}
    is_vouched_for = _package(path) in {_package(name) for name in [*given, *trust] if isinstance(name, str)}
    # A class that was defined in a notebook or a script may have moved into a module since.
    given = {f"__main__.{code.__qualname__}": code for code in given.values()} | given
    if path in given:
        return given[path]
    advice = (
        f"if you trust that code, say trust=[{','.join(needed)}], or pass the classes to mlx.load(..., trust=[...])"
    )
    require(is_vouched_for or path.startswith(_TORCH_LAYERS), f"its layer {path!r} is not built in; {advice}")
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise MlxError(f"cannot import {path}: {error}; pass it to mlx.load(..., trust=[...])") from error
    # A trusted module's imports, such as `os`, are not trusted with it.
    is_defined_there = hasattr(found, "__qualname__") and _path(found) == path
    require(is_defined_there and (is_vouched_for or isinstance(found, type)), f"{path} is not a layer")
    return found


class _Writer:
    """Turns a module's attributes into JSON data, and notes in `code` each class and function that it meets."""

    def __init__(self, module: nn.Module) -> None:
        self.weights = set(map(id, module.state_dict(keep_vars=True).values()))
        self.number_of: dict[int, int] = {}  # Numbers each layer and tensor by its id, as one may occur twice.
        self.code: dict[str, Any] = {}
        self.usual = vars(nn.Module())

    def write(self, value: Any, place: str) -> Any:
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or kind in (bool, int, float, str):
            return value
        if kind in _SEQUENCES.values():
            return {kind.__name__: [self.write(item, place) for item in value]}
        if kind in _MAPPINGS.values():
            pairs = ([self.write(key, place), self.write(item, f"{place}.{key}")] for key, item in value.items())
            return {kind.__name__: list(pairs)}
        if isinstance(value, np.generic):
            return self.write(value.item(), place)
        if isinstance(value, torch.dtype):
            return {"dtype": str(value).removeprefix("torch.")}
        if isinstance(value, torch.device):
            return {"device": "cpu"}
        if isinstance(value, enum.Enum):
            return {"member": [self.write(kind, place), value.name]}
        if isinstance(value, partial):
            return {"partial": self.write([value.func, value.args, value.keywords], place)}
        if isinstance(value, type) or inspect.isfunction(value) or any(value is known for known in _FUNCTIONS.values()):
            if "<lambda>" not in (path := _path(value)):
                self.code[path] = value
                return {"code": path}
        elif isinstance(value, torch.Tensor) or (hasattr(value, "__dict__") and not inspect.isroutine(value)):
            if id(value) in self.number_of:
                return {"same": self.number_of[id(value)]}
            self.number_of[id(value)] = len(self.number_of)
            return self._tensor(value, place) if isinstance(value, torch.Tensor) else self._object(value, place)
        what = "a lambda" if inspect.isfunction(value) else f"a {kind.__name__}"
        advice = "use layers, tensors, plain values and named functions"
        raise MlxError(f"{place.replace('._modules', '')} is {what}; {advice}")

    def _tensor(self, tensor: torch.Tensor, place: str) -> dict[str, Any]:
        require(not nn.parameter.is_lazy(tensor), f"{place} belongs to a lazy layer that never runs")
        values = None if id(tensor) in self.weights else tensor.flatten().tolist()
        trains = tensor.requires_grad if isinstance(tensor, nn.Parameter) else None
        return {"tensor": self.write([tensor.dtype, tensor.shape, values, trains], place)}

    def _object(self, value: Any, place: str) -> dict[str, Any]:
        state = value.__getstate__() or {}
        if isinstance(value, nn.Module):  # Empty tables of hooks differ between torch's releases.
            state = {name: item for name, item in state.items() if name not in self.usual or item}
        return {"object": [self.write(type(value), place), self.write(state, place)]}


class _Reader:
    """Turns what `_Writer` wrote back into objects. `find` returns the class or function at a dotted path."""

    def __init__(self, find: Callable[[str], Any]) -> None:
        self.find = find
        self.made: list[Any] = []

    def read(self, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        ((kind, content),) = data.items()
        if kind in _SEQUENCES:
            return _SEQUENCES[kind](list(map(self.read, content)))
        if kind in _MAPPINGS:
            return _MAPPINGS[kind]((self.read(key), self.read(item)) for key, item in content)
        readers: dict[str, Callable[[Any], Any]] = {
            "float": float,
            "dtype": _DTYPES.__getitem__,
            "device": torch.device,
            "code": self.find,
            "same": self.made.__getitem__,
            "member": lambda parts: self.read(parts[0])[parts[1]],
            "partial": lambda parts: self._partial(*self.read(parts)),
            "tensor": lambda parts: self._tensor(*self.read(parts)),
            "object": lambda parts: self._object(*parts),
        }
        return readers[kind](content)

    def _partial(self, function: Callable, arguments: tuple, keywords: dict[str, Any]) -> partial:
        return partial(function, *arguments, **keywords)

    def _tensor(self, dtype: torch.dtype, shape: torch.Size, values: list | None, trains: bool | None) -> torch.Tensor:
        tensor = torch.zeros(shape, dtype=dtype) if values is None else torch.tensor(values, dtype=dtype).view(shape)
        self.made.append(tensor if trains is None else nn.Parameter(tensor, trains))
        return self.made[-1]

    def _object(self, code: Any, state: Any) -> Any:
        self.made.append(made := object.__new__(self.read(code)))
        if isinstance(made, nn.Module):
            nn.Module.__init__(made)
        getattr(made, "__setstate__", vars(made).update)(self.read(state))
        return made
