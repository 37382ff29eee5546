"""Two thresholds for each label, with a person to decide what lies between them."""

import logging
from typing import Any

import numpy as np
from torch import Tensor

from mlx.base.errors import listing
from mlx.calibration.given import PerLabel
from mlx.calibration.goals import Precision, Recall, never_predicted
from mlx.calibration.held_out import HeldOut
from mlx.calibration.rule import NEVER, CutRule
from mlx.calibration.scored import for_entries

log = logging.getLogger(__name__)


class Review(CutRule):
    """Accepts a label at the asked `precision`, and rejects it only so far as the asked `recall` survives.

    Args:
        confidence: As for `Precision` and `Recall`.
    """

    constants = {"curve_precisions": [0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.99]}

    def __init__(self, precision: PerLabel = 0.9, recall: PerLabel = 0.9, confidence: float | None = None) -> None:
        super().__init__()
        self.accepting, self.rejecting = Precision(precision, False, confidence), Recall(recall, False, confidence)

    def check(self, names: list[str]) -> None:
        self.accepting.check(names, "precision")
        self.rejecting.check(names, "recall")

    def goals(self, names: list[str]) -> dict[str, np.ndarray]:
        return self.accepting.goals(names) | self.rejecting.goals(names)

    def cuts(self, held_out: HeldOut) -> np.ndarray:
        return self.accepting.cuts(held_out)

    def learn(self, held_out: HeldOut) -> dict[str, Any]:
        """`floors` are the lower thresholds. `curve` has the upper ones for other precisions, [precisions, labels]."""
        cuts, floors = self.constrained_cuts(held_out), self.rejecting.cuts(held_out)
        floors = np.where(floors < NEVER, floors, 0)  # Without a positive, a person sees it if it is likelier than not.
        if unsure := never_predicted(cuts, held_out):
            log.warning(
                f"these labels cannot reach the precision, so only a person can give them: {listing(unsure, 50)}"
            )
        others = (
            Precision(precision, False, self.accepting.confidence) for precision in self.constants["curve_precisions"]
        )
        curve = [rule.within(self.hierarchy).constrained_cuts(held_out) for rule in others]
        return {"cuts": cuts, "floors": floors, "curve": np.array(curve)}

    def undecided(self, logits: Tensor, chosen: Tensor, columns: Tensor | None = None) -> Tensor:
        return self.with_ancestors(logits >= for_entries(self.learned["floors"], logits, columns), columns) & ~chosen

    def alternatives(self) -> dict[float, "Review"]:
        """Return the rule as it would be for other precisions."""
        pairs = zip(self.constants["curve_precisions"], self.learned["curve"], strict=True)
        return {
            precision: Review(precision).within(self.hierarchy).restore(self.learned | {"cuts": cuts})
            for precision, cuts in pairs
        }
