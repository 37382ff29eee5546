"""Building and trying out a user's own torch module or function, so that a mistake in it is named at once."""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from mlx.base import blueprints
from mlx.base.components import plain
from mlx.base.errors import MlxError, first_line, require

_MODEL_LIBRARIES = ("timm.", "torchvision.", "transformers.")


def built(module: Any, setting: str, *sizes: int) -> nn.Module:
    """Return a copy of a module, on the CPU. A class or a function is called, with the `sizes` that it needs."""
    require(callable(module), f"{setting} needs a torch module, or a class or a function that makes one")
    if isinstance(module, nn.Module):
        require(
            not hasattr(module, "_orig_mod"), f"{setting} is compiled; pass it as it was, with trainer.compile=true"
        )
        with blaming(f"{setting}={plain(module)} cannot be copied"):
            return copy.deepcopy(module).cpu()
    with _on_trial(f"{setting}={plain(module)} cannot be built" + f" from the sizes {sizes}" * bool(sizes)):
        made = module(*sizes[: required_arguments(module)])
    require(isinstance(made, nn.Module), f"{setting}={plain(module)} gave a {type(made).__name__}, not a torch module")
    return made


def tried(module: nn.Module, run: Callable[[], Any], setting: str, given: str) -> Any:
    """Return what `run` gives in evaluation mode, which also sizes lazy layers, and check that the module can be saved.

    Args:
        given: What the module is being given, for the error if it fails.
    """
    with _on_trial(f"{setting}={plain(module)} fails on {given}"), torch.no_grad():
        module.eval()
        output = run()
    module.train()
    with _on_trial(f"{setting}={plain(module)} cannot be saved"):
        blueprints.check(module)
    return output


def is_from_model_library(module: nn.Module) -> bool:
    return any(type(layer).__module__.startswith(_MODEL_LIBRARIES) for layer in module.modules())


def required_arguments(function: Callable[..., Any]) -> int:
    """Count the positional parameters that have no default."""
    parameters = inspect.signature(function).parameters.values()
    return sum(own.default is own.empty and own.kind <= own.POSITIONAL_OR_KEYWORD for own in parameters)


@contextmanager
def blaming(problem: str) -> Iterator[None]:
    """Turn a failure of the user's code into an `MlxError` that starts with `problem`."""
    try:
        yield
    except Exception as error:  # The user's code may raise anything.
        raise MlxError(f"{problem}: {first_line(error)}") from error


@contextmanager
def _on_trial(problem: str) -> Iterator[None]:
    with blaming(problem), torch.device("cpu"):  # Heads are also built on the meta device, to count their weights.
        yield
