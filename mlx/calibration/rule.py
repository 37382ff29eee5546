"""The decision rule contract."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from mlx.base.errors import require
from mlx.calibration.ancestry import Ancestry
from mlx.calibration.cuts import above_all
from mlx.calibration.held_out import HeldOut
from mlx.calibration.scored import for_entries
from mlx.datasets.labels.hierarchy import Hierarchy

NEVER = 1e30  # A cut that no score reaches, and that JSON can hold.
BROUGHT = 1e6  # While cuts are fitted, the score of a cell that one of its descendants brings along.
_CELLS_OF_ALL_ROUNDS = 5_000_000


class Rule(ABC):
    """A decision rule, which turns calibrated log-odds into label sets.

    Args:
        at_least_one: Give a row that would have no label its likeliest one.

    Attributes:
        learned: All that `fit` found, as float32 arrays, which are saved with the model.
        needs_sets: It takes the sets that the head decodes.
        needs_all_scores: It cannot be fitted on shortlists of each row's highest scores.
        fits_cuts: Its thresholds depend on the held-out labels.
        fits_on_training_rows: It is fitted on the model's scores for its own training rows.
        constants: Numbers that shape its decisions, which are saved with the model; see `Component`.
        hierarchy: A chosen label then brings its ancestors.
    """

    needs_sets: ClassVar[bool] = False
    needs_all_scores: ClassVar[bool] = False
    fits_cuts: bool = True
    fits_on_training_rows: bool = False
    constants: Mapping[str, Any] = {}
    hierarchy: Hierarchy | None = None

    def __init__(self, at_least_one: bool = False) -> None:
        self.at_least_one = at_least_one
        self.learned: dict[str, np.ndarray] = {}

    def check(self, names: list[str]) -> None:
        """Refuse options that do not suit these labels, before any time goes into training."""

    def check_listing(self, shortlists: bool) -> None:
        reason = (
            "needs every score of a row, but only a shortlist is kept (see trainer.shortlist); try balanced_f1 or top_k"
        )
        require(not (shortlists and self.needs_all_scores), f"this decision rule {reason}")

    def within(self, hierarchy: Hierarchy | None) -> Self:
        self.hierarchy = hierarchy
        return self

    def goals(self, names: list[str]) -> dict[str, np.ndarray]:
        """Return what it was asked to reach: "precision" or "recall" as [labels], or "miss_rate" as one number."""
        return {}

    def fit(self, held_out: HeldOut) -> Self:
        """Learn from calibrated log-odds."""
        self.check(held_out.labels.names)
        self.check_listing(held_out.scored.is_shortlist)
        return self.restore(self.learn(held_out))

    def learn(self, held_out: HeldOut) -> dict[str, Any]:
        return {}

    @abstractmethod
    def decide(self, logits: Tensor, sets: Tensor | None) -> Tensor: ...

    def decide_listed(self, logits: Tensor, sets: Tensor | None, columns: Tensor) -> Tensor:
        """Decide among each row's shortlist. The default suits a rule that treats all labels alike."""
        return self.decide(logits, sets)

    def __call__(self, logits: Tensor, sets: Tensor | None = None, columns: Tensor | None = None) -> Tensor:
        """Log-odds -> bool, both as in `Scored`. Written in torch so that it can be exported with the network."""
        chosen = self.decide(logits, sets) if columns is None else self.decide_listed(logits, sets, columns)
        if self.at_least_one:
            chosen = chosen | (~chosen.any(dim=1, keepdim=True) & (logits == logits.amax(dim=1, keepdim=True)))
        return self.with_ancestors(chosen, columns)

    def with_ancestors(self, chosen: Tensor, columns: Tensor | None) -> Tensor:
        return Ancestry(self.hierarchy, chosen, columns).closed(chosen) if self.hierarchy else chosen

    def undecided(self, logits: Tensor, chosen: Tensor, columns: Tensor | None = None) -> Tensor | None:
        """Return the cells that a person should look at, shaped like `chosen`, if the rule leaves any to one."""
        return None

    def keep(self, earlier: "Rule", columns: np.ndarray) -> None:
        """Take over the thresholds that an earlier rule has for these labels, if both have thresholds."""
        for name in {"cuts", "floors", "curve"} & self.learned.keys() & earlier.learned.keys():
            self.learned[name][..., columns] = earlier.learned[name][..., columns]

    @property
    def thresholds(self) -> np.ndarray | None:
        """[labels] probabilities, if the rule cuts each label at one."""
        return None

    def state(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in self.learned.items()}

    def restore(self, state: dict[str, Any]) -> Self:
        self.learned = {name: np.clip(values, -NEVER, NEVER).astype(np.float32) for name, values in state.items()}
        return self


class CutRule(Rule):
    """Predicts a label where its log-odds reach that label's cut."""

    @abstractmethod
    def cuts(self, held_out: HeldOut) -> np.ndarray:
        """[labels] log-odds."""

    def learn(self, held_out: HeldOut) -> dict[str, Any]:
        return {"cuts": self.constrained_cuts(held_out)}

    def constrained_cuts(self, held_out: HeldOut) -> np.ndarray:
        """Return `cuts`. In a hierarchy, a parent's is fitted knowing the rows that its descendants bring anyway."""
        cuts, scores, brought = self.cuts(held_out), held_out.scores, None
        if not self.hierarchy or held_out.scored.is_shortlist:
            return cuts
        if not (self.hierarchy.implied(scores >= cuts) & (scores < cuts)).any():
            return cuts
        # Each round settles one more level, from the leaves up. The later ones move few cuts.
        for _ in range(min(self.hierarchy.levels.max() - 1, max(_CELLS_OF_ALL_ROUNDS // scores.size, 1))):
            before, brought = brought, self.hierarchy.implied(scores >= cuts)
            if before is not None and np.array_equal(before, brought):
                break
            cuts = self.cuts(held_out.with_scores(np.where(brought, np.float32(BROUGHT), scores)))
            highest_other = above_all(np.where(brought, -np.inf, scores).max(axis=0))
            cuts = np.where((cuts > BROUGHT / 4) & (cuts < NEVER), highest_other, cuts)
        return cuts

    def decide(self, logits: Tensor, sets: Tensor | None) -> Tensor:
        return logits >= for_entries(self.learned["cuts"], logits, None)

    def decide_listed(self, logits: Tensor, sets: Tensor | None, columns: Tensor) -> Tensor:
        return logits >= for_entries(self.learned["cuts"], logits, columns)

    @property
    def thresholds(self) -> np.ndarray:
        return torch.from_numpy(self.learned["cuts"]).double().sigmoid().numpy()
