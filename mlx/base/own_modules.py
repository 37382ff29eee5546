"""Building and trying out a user's own torch module or function, so that a mistake in it is named at once."""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import nn

from mlx.base import blueprints
from mlx.base.components import plain
from mlx.base.errors import MlxError, first_line, require

Result = TypeVar("Result")

_MODEL_LIBRARIES = ("timm.", "torchvision.", "transformers.")


def build_module(module: Callable[..., Any] | None, setting: str, *sizes: int) -> nn.Module:
    """Return a copy of a module, on the CPU. A class or a function is called, with the `sizes` that it needs."""
    if not callable(module):
        raise MlxError(f"{setting} needs a torch module, or a class or a function that makes one")
    if isinstance(module, nn.Module):
        is_compiled = hasattr(module, "_orig_mod")
        require(not is_compiled, f"{setting} is compiled; pass it as it was, with trainer.compile=true")
        with as_user_error(f"{setting}={plain(module)} cannot be copied"):
            return copy.deepcopy(module).cpu()
    from_sizes = f" from the sizes {sizes}" if sizes else ""
    with _blaming_on_cpu(f"{setting}={plain(module)} cannot be built{from_sizes}"):
        made = module(*sizes[: required_arguments(module)])
    require(isinstance(made, nn.Module), f"{setting}={plain(module)} gave a {type(made).__name__}, not a torch module")
    return made


def try_module(module: nn.Module, run: Callable[[], Result], setting: str, given: str) -> Result:
    """Return what `run` gives in evaluation mode, which also sizes lazy layers, and check that the module can be saved.

    Args:
        given: What the module is being given, for the error if it fails.
    """
    with _blaming_on_cpu(f"{setting}={plain(module)} fails on {given}"), torch.no_grad():
        module.eval()
        output = run()
    module.train()
    with _blaming_on_cpu(f"{setting}={plain(module)} cannot be saved"):
        blueprints.check(module)
    return output


def is_from_model_library(module: nn.Module) -> bool:
    return any(type(layer).__module__.startswith(_MODEL_LIBRARIES) for layer in module.modules())


def required_arguments(function: Callable[..., Any]) -> int:
    """Count the positional parameters that have no default."""
    parameters = inspect.signature(function).parameters.values()
    return sum(item.default is item.empty and item.kind <= item.POSITIONAL_OR_KEYWORD for item in parameters)


@contextmanager
def as_user_error(problem: str) -> Iterator[None]:
    """Turn a failure of the user's code into an `MlxError` that starts with `problem`."""
    try:
        yield
    except Exception as error:  # The user's code may raise anything.
        raise MlxError(f"{problem}: {first_line(error)}") from error


@contextmanager
def _blaming_on_cpu(problem: str) -> Iterator[None]:
    with (
        as_user_error(problem),
        torch.device("cpu"),
    ):  # Heads are also built on the meta device, to count their weights.
        yield
