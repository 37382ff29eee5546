"""Cutting a backbone between two of its blocks, without knowing its architecture.

The model's own `forward` runs both parts. For the front it is stopped after the last frozen block. For the top, the
frozen blocks do nothing, and the last of them returns the front's output.
"""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from torch import Tensor, nn

Model = TypeVar("Model", bound=nn.Module)
Run = Callable[[Model], Any]  # Runs a model on some batch.

_STACKS = nn.Sequential | nn.ModuleList


class _Stopped(Exception):
    """Carries a block's output out of the model's `forward`."""


@dataclass(frozen=True)
class Cut:
    """Where a model's frozen front ends. Modules go by their names in it.

    Attributes:
        blocks: The frozen blocks, in the order in which they run.
        modules: All that the front runs, which includes the layers before and between those.
        outputs: The length of the tuple that a block returns, or 0 if it returns a tensor.
        is_separable: The top needs only the last block's first output, so that this can be cached.
        has_large_values: That output needs the range of bfloat16.
        takes_any_patches: The top takes an image's patches in any order and number.
    """

    blocks: list[str]
    modules: list[str]
    outputs: int = 0
    is_separable: bool = False
    has_large_values: bool = False
    takes_any_patches: bool = False

    @classmethod
    def after(cls, blocks: list[str], model: Model, run: Run) -> "Cut":
        found: list[Any] = []
        ran = {*calls(model, lambda _: found.append(_output_of(blocks[-1], model, run))), blocks[-1]}
        outermost = [name for name in ran if not ran.intersection(_ancestors(name))]
        return cls(blocks, sorted(outermost), 0 if isinstance(found[0], Tensor) else len(found[0]))

    def front(self, model: Model, run: Run) -> Tensor:
        output = _output_of(self.blocks[-1], model, run)
        return output[0] if self.outputs else output

    def top(self, model: Model, front: Tensor) -> Model:
        """Return a view of the model that goes on from this output of the front, whatever its input."""

        def as_output(hidden: Tensor) -> Any:
            return (hidden, *[None] * (self.outputs - 1)) if self.outputs else hidden

        def skip(*arguments: Any, **options: Any) -> Any:
            return as_output(arguments[0] if arguments else options["hidden_states"])

        return _with_forwards(
            model, dict.fromkeys(self.blocks, skip) | {self.blocks[-1]: lambda *_, **__: as_output(front)}
        )

    def frozen_modules(self, model: nn.Module) -> list[nn.Module]:
        return list(map(model.get_submodule, self.modules))

    def frozen_weights(self, model: nn.Module) -> list[nn.Parameter]:
        """Return those of the front's modules, and those that lie loose around its blocks, such as a class token."""
        around = map(model.get_submodule, {owner for name in self.blocks for owner in _ancestors(name)})
        loose = [weight for module in around for weight in module.parameters(recurse=False)]
        return loose + [weight for module in self.frozen_modules(model) for weight in module.parameters()]


def block_names(model: Model, run: Run) -> list[str]:
    """Return the model's blocks in the order in which they run. One that runs twice, as in ALBERT, cannot be cut at."""
    stacked, counts = set(_stacked(model)), Counter(calls(model, run))
    return [name for name, count in counts.items() if name in stacked and count == 1]


def calls(model: Model, run: Run) -> list[str]:
    """Return the name of each module that returns while the model runs."""
    names: list[str] = []
    with ExitStack() as hooks:
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_hook(partial(lambda name, *_: names.append(name), name)))
        run(model)
    return names


def _stacked(module: nn.Module, prefix: str = "") -> Iterator[str]:
    """The items of the module's stacks that have layers of their own, with each stage replaced by its items."""
    for name, child in module.named_children():
        inner = [child, getattr(child, "blocks", None), getattr(child, "layers", None)]
        if not isinstance(module, _STACKS) or any(isinstance(part, _STACKS) for part in inner):
            yield from _stacked(child, f"{prefix}{name}.")
        elif list(child.children()):
            yield prefix + name


def _ancestors(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:depth]) for depth in range(1, len(parts))]


def _output_of(block: str, model: Model, run: Run) -> Any:
    forward = model.get_submodule(block).forward

    def stop(*arguments: Any, **options: Any) -> None:
        raise _Stopped(forward(*arguments, **options))

    try:
        run(_with_forwards(model, {block: stop}))
    except _Stopped as stopped:
        return stopped.args[0]
    raise AssertionError(f"{block} did not run")


def _with_forwards(model: Model, forwards: Mapping[str, Callable[..., Any]]) -> Model:
    """A shallow copy in which these modules run these functions. The model stays as it is, for other threads."""
    view = copy.copy(model)
    if "" in forwards:
        view.forward = forwards[""]
        return view
    by_child: dict[str, dict[str, Callable[..., Any]]] = {}
    for name, forward in forwards.items():
        child, _, rest = name.partition(".")
        by_child.setdefault(child, {})[rest] = forward
    changed = {child: _with_forwards(model.get_submodule(child), inner) for child, inner in by_child.items()}
    view._modules = {**model._modules, **changed}
    return view
