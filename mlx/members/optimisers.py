"""The optimiser and the learning-rate schedule that the settings name, built in or the user's own."""

import inspect
import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.optim import Optimizer, lr_scheduler

from mlx.base.components import plain, resolved_function
from mlx.base.errors import require
from mlx.base.own_modules import as_user_error

Factory = Callable[..., Optimizer]

OPTIMISERS: dict[str, Factory] = {
    "adamw": torch.optim.AdamW,
    "adam": torch.optim.Adam,
    "sgd": partial(torch.optim.SGD, lr=0.1, momentum=0.9, nesterov=True),
}
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
}
_MOMENTA = ("betas", "momentum")  # Cyclic schedulers move these too.


def optimiser_factory(choice: Any) -> Factory:
    """Return what makes the optimiser from parameter groups."""
    factory = resolved_function(choice) or OPTIMISERS.get(str(choice))
    advice = "give its name, or a class"
    if isinstance(choice, Optimizer):
        advice = f"mlx makes the weights, so pass functools.partial({type(choice).__name__}, lr=...) instead"
    require(factory, f"trainer.optimizer cannot be an object; {advice}")
    assert factory
    return factory


def trial_optimiser(choice: Any, **group: Any) -> Optimizer:
    """Return the optimiser of a throwaway layer, after one step, which shows that it can serve."""
    factory, weights = optimiser_factory(choice), [torch.ones(2, 2).requires_grad_(), torch.ones(2).requires_grad_()]
    with as_user_error(f"trainer.optimizer={plain(choice)} cannot train a layer"):
        optimiser = factory([{"params": weights, **group}])
        require(isinstance(optimiser, Optimizer), f"it gave a {type(optimiser).__name__}, not a torch optimiser")
        for weight in weights:
            weight.grad = torch.ones_like(weight)
        optimiser.step()
    return optimiser


def own_rates(choice: Any) -> dict[str, float]:
    """Return the `lr` and `weight_decay` that an optimiser comes with. The recipes' are tuned for AdamW alone."""
    if choice == "adamw":
        return {}
    defaults = {"weight_decay": 0.0} | trial_optimiser(choice).defaults
    return {name: float(defaults[name]) for name in ("lr", "weight_decay") if defaults.get(name) is not None}


def rate_factor(step: int, steps: int, schedule: str, warmup: float) -> float:
    """The share of the peak learning rate to use at a step, counted from 0."""
    rising = int(warmup * steps)
    return (step + 1) / (rising + 1) if step < rising else SCHEDULES[schedule]((step - rising) / (steps - rising))


def tabulated(schedule: Any, optimiser_choice: Any, lr: float, steps: int) -> list[tuple[float, dict[str, Any]]]:
    """Run a user's scheduler ahead of time, so that a resumed run needs none of its state.

    Returns:
        For each step, the learning rate as a multiple of `lr`, and the optimiser's momentum settings.
    """
    make, optimiser = resolved_function(schedule), trial_optimiser(optimiser_choice, lr=lr)
    group, table = optimiser.param_groups[0], []
    assert make
    problem = f"trainer.schedule={plain(schedule)} fails on (optimizer, steps)"
    with (
        as_user_error(problem),
        warnings.catch_warnings(action="ignore"),
    ):  # torch warns that the optimiser never steps.
        scheduler = make(optimiser, **dict.fromkeys(_steps_parameter(make), steps))
        require(not isinstance(scheduler, lr_scheduler.ReduceLROnPlateau), "a schedule cannot depend on a metric")
        for step in range(steps):
            if step:
                scheduler.step()
            table.append((float(group["lr"]) / (lr or 1), {name: group[name] for name in _MOMENTA if name in group}))
    return table


def _steps_parameter(make: Callable[..., Any]) -> list[str]:
    """The one parameter after the optimiser, if any, that is for the run's length: "steps", or one left unfilled."""
    _, *others = inspect.signature(make).parameters.values()
    named = (
        parameter for parameter in others if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    )
    return [parameter.name for parameter in named if parameter.name == "steps" or parameter.default is parameter.empty][
        :1
    ]
