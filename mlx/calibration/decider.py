"""From the members' scores to label sets: the blend's weights, the calibration and the decision rule."""

import copy
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from mlx.base.distributed import from_main
from mlx.base.errors import MlxError
from mlx.calibration.ancestry import Ancestry
from mlx.calibration.held_out import HeldOut
from mlx.calibration.links import LabelLinks
from mlx.calibration.platt import NEXT_TO_NEVER, Calibration
from mlx.calibration.prediction import Prediction
from mlx.calibration.rule import Rule
from mlx.calibration.scored import Scored
from mlx.calibration.weights import Weight, Weights, calibrated_weights, greedy_weights
from mlx.datasets import Labels
from mlx.datasets.labels.given import Given
from mlx.datasets.labels.hierarchy import Hierarchy

Blending = Literal["greedy", "calibrated"]
_ROWS_AT_ONCE = 1024  # Some rules take many times the scores' memory.
_CERTAIN = 1000.0  # The log-odds of a given label, whose probability is then exactly 1 or 0.


@dataclass(frozen=True)
class Decider:
    """All that is fitted on held-out scores."""

    weights: Weights
    calibration: Calibration
    rule: Rule
    links: LabelLinks | None = None

    def __post_init__(self) -> None:
        self.rule.within(self.calibration.hierarchy)

    @classmethod
    def fit(
        cls,
        scores: Mapping[str, HeldOut],
        rule: Rule,
        blending: Blending = "greedy",
        *,
        retained: Collection[str] = (),
        is_distribution: bool = False,
        described: Mapping[str, Sequence[int]] | None = None,
    ) -> Self:
        """Weigh the members by their held-out `scores`, calibrate their blend, and fit the rule on that.

        Args:
            retained: Members that stay in the blend even if they earn no share.
            is_distribution: The scores are logits of a softmax over the labels.
            described: A member, with the labels that it scores alone, since only their descriptions tell of them.
        """
        if blending == "greedy":
            weights = greedy_weights(scores)
        else:
            weights = from_main(lambda: calibrated_weights(scores, retained))
        held_out = weights.blended(scores)
        calibration = Calibration.fit(held_out, is_distribution)
        if described:
            weights = _with_sole_labels(weights, scores, described)
            held_out = weights.blended(scores)
            calibration = _around_sole_labels(calibration, weights.sole_labels(), held_out.labels)
        else:
            calibration = calibration.within(Hierarchy.of(held_out.labels.space), held_out)
        return cls(weights, calibration, rule).with_rule(rule, held_out)

    @classmethod
    def of_log_odds(cls, member: str, held_out: HeldOut, rule: Rule) -> Self:
        """For one member whose scores are log-odds already. `held_out` may be empty if the rule fits nothing."""
        ones, hierarchy = np.ones(len(held_out.labels.names), np.float32), Hierarchy.of(held_out.labels.space)
        calibration = Calibration(ones, 0 * ones, hierarchy=hierarchy, lift=1.0)
        return cls(Weights({member: Weight()}), calibration, rule).with_rule(rule, held_out)

    def __call__(self, scored: Scored) -> Prediction:
        """Calibrate the blend's raw scores, and apply the rule."""
        starts = range(0, len(scored), _ROWS_AT_ONCE)
        return Prediction.joined([self._decided(scored[start : start + _ROWS_AT_ONCE]) for start in starts])

    def _decided(self, scored: Scored) -> Prediction:
        scores, sets, columns = scored.tensors()
        logits = self.calibration(scores, columns)
        chosen = self.rule(logits, sets, columns)
        review = self.rule.undecided(logits, chosen, columns)
        return Prediction(logits.numpy(), chosen.numpy(), scored.columns, None if review is None else review.numpy())

    def given(self, scored: Scored, given: Given, of_heads: np.ndarray | None = None) -> Prediction:
        """Decide rows of which some labels are given. `of_heads` has raw scores that draw on those already."""
        scored = scored.with_labels(given > 0)
        scores, sets, columns = scored.tensors()
        logits, cells = self.calibration(scores, columns), torch.from_numpy(scored.truth(given)).float()
        own = None if of_heads is None else self.calibration(torch.from_numpy(of_heads)) - logits
        logits, chosen, review = self.decided_with(logits, sets, columns, cells, own)
        return Prediction(logits.numpy(), chosen.numpy(), scored.columns, None if review is None else review.numpy())

    def decided_with(
        self, logits: Tensor, sets: Tensor | None, columns: Tensor | None, given: Tensor, own: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the log-odds, the chosen entries and those for review. Written in torch, so that it can be exported.

        Args:
            given: Shaped like `logits`, with the values of `Given`.
            own: How far the heads themselves move the log-odds.
        """
        is_open, has_given = given == 0, given.abs().amax(dim=1, keepdim=True) > 0
        shift = own
        if self.links:
            shift = self.links.shift(logits, given)
            shift = shift if own is None else self.links.mixed(shift, own, given)
        moved = torch.where(is_open, logits if shift is None else logits + shift, _CERTAIN * given)
        if hierarchy := self.calibration.hierarchy:
            moved = Ancestry(hierarchy, moved, columns).capped(moved)
        logits = torch.where(has_given, moved, logits)
        if sets is not None:  # The decoded set took no account of what is given.
            sets = (has_given & (logits >= 0)) | (~has_given & sets)
        chosen = (is_open & self.rule(logits, sets, columns)) | (given > 0)
        review = self.rule.undecided(logits, chosen, columns)
        return logits, chosen, None if review is None else review & is_open

    def with_links(self, held_out: HeldOut, others: Labels | None = None) -> Self:
        """Return it with `LabelLinks` that are fitted on these raw scores, and on the labels of `others`."""
        if self.calibration.distribution:
            return self
        return replace(self, links=LabelLinks.fit(self.calibration.applied(held_out), others))

    def with_rule(self, rule: Rule, held_out: HeldOut, fixed: np.ndarray | None = None) -> Self:
        """Return it with a copy of `rule` that is fitted on these raw scores. The `fixed` labels keep their cuts."""
        fitted = copy.copy(rule).within(self.calibration.hierarchy).fit(self.calibration.applied(held_out))
        if fixed is not None:
            fitted.keep(self.rule, fixed)
        return replace(self, rule=fitted)

    def recalibrated(self, held_out: HeldOut, fixed: np.ndarray) -> Self:
        """Return it with a calibration that is fitted on these raw scores. The `fixed` labels keep their maps."""
        old = self.calibration
        if old.curve and old.added:  # One curve serves all the earlier labels, and they must keep it.
            return self
        fitted = Calibration.fit(held_out, old.distribution)
        new = replace(old, slope=fitted.slope, offset=fitted.offset, curve=fitted.curve)
        if not old.distribution:
            new = new.with_maps(fixed, old.slope[fixed], old.offset[fixed])
        return replace(self, calibration=new)

    def cross_fitted(
        self,
        held_out: HeldOut,
        parts: np.ndarray,
        by_member: Mapping[str, HeldOut],
        fixed: np.ndarray,
        probabilities: bool = True,
    ) -> Prediction:
        """Predict each part's rows, with all that was fitted on them fitted anew on the other rows.

        Args:
            parts: As `parts_of` returns them.
            by_member: The members' scores, if their own calibrations in the blend were fitted on these rows.
            fixed: The labels whose calibration and thresholds were not fitted on these rows.
            probabilities: The calibration was fitted on these rows.
        """

        def fitted_without(rows: np.ndarray, others: np.ndarray) -> Prediction:
            scores = self._blended_anew(by_member, others) or held_out
            decider = self.recalibrated(scores[others], fixed) if probabilities else self
            if not self.rule.fits_on_training_rows:
                decider = decider.with_rule(self.rule, scores[others], fixed)
            return decider(scores.scored[rows])

        def predicted(rows: np.ndarray) -> Prediction:
            others = np.setdiff1d(np.arange(len(parts)), rows)
            if held_out.labels[others].known_counts.any():
                with suppress(MlxError):  # A rule may refuse so few rows.
                    return fitted_without(rows, others)
            raw = held_out.scored[rows]
            review = None if self(raw).review is None else np.zeros(raw.values.shape, bool)
            return Prediction(raw.values, raw.values >= 0, raw.columns, review)

        by_part = [np.flatnonzero(parts == part) for part in np.unique(parts[parts >= 0])]
        with _without_notes():
            return Prediction.joined(list(map(predicted, by_part)))[np.argsort(np.concatenate(by_part))]

    def _blended_anew(self, by_member: Mapping[str, HeldOut], rows: np.ndarray) -> HeldOut | None:
        """The shares stay, since a few numbers cannot learn the rows by heart as a map for each label can."""
        weights = self.weights
        for name, weight in self.weights.items() if by_member else ():
            if weight.calibration and weight.share and not weight.sole:
                weights = weights.with_weight(name, replace(weight, calibration=Calibration.fit(by_member[name][rows])))
        return None if weights is self.weights else weights.blended(by_member)


def _with_sole_labels(
    weights: Weights, scores: Mapping[str, HeldOut], described: Mapping[str, Sequence[int]]
) -> Weights:
    for name, labels in described.items():
        weight, calibration = weights.get(name, Weight(0.0)), Calibration.fit(scores[name])
        if not weight.calibration:  # Its share of the other labels is of its raw scores.
            calibration = calibration.with_maps(np.delete(np.arange(len(calibration.slope)), labels), 1, 0)
        weights = weights.with_weight(name, replace(weight, calibration=calibration, sole=tuple(labels)))
    return weights


def _around_sole_labels(calibration: Calibration, sole: list[int], labels: Labels) -> Calibration:
    """Their scores are log-odds already. No parent was trained to cover them, so none may cap them."""
    blank_parents = np.flatnonzero((labels.known_counts == 0) & ~np.isin(labels.names, labels.space.leaves()))
    calibration = calibration.with_maps(blank_parents, 0, NEXT_TO_NEVER).with_maps(np.array(sole), 1, 0)
    return replace(calibration, hierarchy=Hierarchy.of(labels.space), lift=1.0)


@contextmanager
def _without_notes() -> Iterator[None]:
    """A rule has logged its notes already, when it was fitted on all the rows."""
    logger = logging.getLogger("mlx.calibration")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
