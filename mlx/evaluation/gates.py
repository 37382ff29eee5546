"""`require=`: what a model must reach."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from mlx.base.errors import MlxError, nearest, require
from mlx.base.meanings import LOWER_IS_BETTER
from mlx.evaluation import Evaluation

_DIFFERENCE = "difference."


class Verdict(NamedTuple):
    is_met: bool
    sentence: str


def requirements(given: Any, has_baseline: bool) -> dict[str, float]:
    """Return each bound under its figure's name. The `difference` ones may also be given as a mapping."""
    form = "require must be of the form {micro_f1: 0.8, difference.map: 0}"
    require(given is None or (isinstance(given, Mapping) and given), form)
    flat = dict(given or {})
    if isinstance(flat.get("difference"), Mapping):
        flat |= {_DIFFERENCE + name: bound for name, bound in flat.pop("difference").items()}
    for name, bound in flat.items():
        with suppress(TypeError, ValueError):
            flat[name] = float(bound)
        require(
            isinstance(flat[name], float) and math.isfinite(flat[name]),
            f"require: {name} needs a number, not {bound!r}",
        )
        require(has_baseline or not name.startswith(_DIFFERENCE), f"require: {name} needs baseline=")
    return flat


def verdicts(evaluation: Evaluation, bounds: Mapping[str, float]) -> list[Verdict]:
    """A figure must reach its bound. For a difference, the whole interval must."""
    differences = evaluation.change.difference if evaluation.change else {}
    found = []
    for name, bound in bounds.items():
        metric = name.removeprefix(_DIFFERENCE)
        is_limit, known = metric in LOWER_IS_BETTER, evaluation.metrics if metric == name else differences
        if metric not in known:
            raise MlxError(f"require: there is no figure {name!r}; {nearest(metric, known)}")
        if metric == name:
            value = worst = evaluation.metrics[name]
            shown = f"{value:.4f}"
        else:
            value, low, high = differences[metric]
            worst, shown = high if is_limit else low, f"{value:+.4f} ({low:+.4f} to {high:+.4f})"
        is_met = bool(worst <= bound if is_limit else worst >= bound)
        if metric != name and evaluation.change and evaluation.change.model.is_too_small:
            is_met, shown = False, f"{value:+.4f} on too few rows to judge"
        if evaluation.metrics.get("learned_rows", 0) >= evaluation.metrics["rows"]:
            is_met, shown = False, f"{value:.4f} on rows that the model was trained on"
        found.append(Verdict(is_met, f"{name} is {shown}, and must be at {'most' if is_limit else 'least'} {bound:g}"))
    return found
