"""Rules that follow from what the user gives, with nothing to search for."""

import numpy as np
from scipy.special import logit
from torch import Tensor

from mlx.base.errors import nearest, require
from mlx.calibration.held_out import HeldOut
from mlx.calibration.rule import CutRule, Rule
from mlx.datasets.labels.space import name_key

# One value for all labels, a list in the labels' order, or values by name with "default" for the others.
PerLabel = float | list[float] | dict[str, float]


def for_each_label(given: PerLabel, names: list[str], option: str, default: float) -> np.ndarray:
    """Return [labels] the value of a `PerLabel` option for each label, after checking its names and length."""
    if isinstance(given, dict):
        known = {name_key(name) for name in names} | {"default"}
        for key in given:
            require(name_key(str(key)) in known, f"decision.{option}: no label is {key!r}; {nearest(str(key), names)}")
        values = {name_key(str(name)): value for name, value in given.items()}
        given = [values.get(name_key(name), values.get("default", default)) for name in names]
    fits = np.ndim(given) == 0 or np.size(given) == len(names)
    require(fits, f"decision.{option} has {np.size(given)} values for {len(names)} labels")
    return np.broadcast_to(np.asarray(given, float), len(names))


class Fixed(CutRule):
    """Predicts a label where its calibrated probability reaches `threshold`."""

    fits_cuts = False

    def __init__(self, threshold: PerLabel = 0.5, at_least_one: bool = False) -> None:
        super().__init__(at_least_one)
        self.threshold = threshold

    def check(self, names: list[str]) -> None:
        thresholds = for_each_label(self.threshold, names, "threshold", 0.5)
        require(((thresholds >= 0) & (thresholds <= 1)).all(), "decision.threshold must lie in [0, 1]")

    def cuts(self, held_out: HeldOut) -> np.ndarray:
        return logit(for_each_label(self.threshold, held_out.labels.names, "threshold", 0.5))


class Native(Rule):
    """The label sets that the head itself decodes."""

    needs_sets = True

    def decide(self, logits: Tensor, sets: Tensor | None) -> Tensor:
        assert sets is not None
        return sets
