"""Validation figures in which no row is judged by a calibration or a threshold that was fitted on it."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from mlx.base.errors import MlxError
from mlx.calibration import Calibration, HeldOut
from mlx.calibration.weights import Weights
from mlx.datasets import Dataset, Labels
from mlx.datasets.splits import stratify_by_rarest
from mlx.model import Model, Prediction
from mlx.model.prediction import ReviewedPrediction

_PARTS_UP_TO_CELLS = {10: 20_000, 5: 200_000}  # Beyond those, half of the rows are enough to fit on.


def parts_of(
    held_out: HeldOut, fold_of_row: np.ndarray, units: np.ndarray | None = None, keeps_folds: bool = False
) -> np.ndarray:
    """Return [held-out rows] the part that each is judged in, or -1 for a row that is only fitted on.

    The validation file's rows are judged if there are any, and otherwise the training rows that have a fold.

    Args:
        units: For each judged row, what it must share its part with.
        keeps_folds: The parts are the folds, if there are several. Blocks of time must stay so. Stratified folds would
            flatter, since each has the very label frequencies that the others are fitted to.
    """
    folds, first = fold_of_row[fold_of_row >= 0], int(np.count_nonzero(fold_of_row >= 0))
    first = first if first < len(held_out.scores) else 0
    if keeps_folds and not first and folds.any():
        return folds
    labels = held_out.labels[first:]
    count = next((own for own, most in _PARTS_UP_TO_CELLS.items() if held_out.scores.size <= most), 2)
    count = min(count, len(labels) if units is None else len(np.unique(units)))
    return np.append(np.full(first, -1), stratify_by_rarest(labels, [1 / count] * count, 0, units))


def parts_of_run(held_out: HeldOut, fold_of_row: np.ndarray, train: Dataset, val: Dataset | None) -> np.ndarray:
    """Return `parts_of` the rows that a run holds out."""
    return parts_of(held_out, fold_of_row, val.units if val else train.units[fold_of_row >= 0], train.dates is not None)


def cross_fitted(
    held_out: HeldOut, parts: np.ndarray, decided: Callable[[np.ndarray, np.ndarray], Prediction]
) -> Prediction:
    """Return the judged rows' prediction. `decided` fits on its first rows, and predicts its second ones."""

    def of_part(rows: np.ndarray) -> Prediction:
        others = np.setdiff1d(np.arange(len(parts)), rows)
        if held_out.labels[others].known_counts.any():
            with suppress(MlxError):  # A rule may refuse so few rows.
                return decided(others, rows)
        raw = held_out.scored[rows]
        return Prediction(raw.values, raw.values >= 0, raw.columns)

    by_part = [np.flatnonzero(parts == part) for part in np.unique(parts[parts >= 0])]
    with _without_notes():
        found, order = list(map(of_part, by_part)), np.argsort(np.concatenate(by_part))
    logits, chosen, columns = (
        None if own[0] is None else np.concatenate(own)[order] for own in zip(*found, strict=True)
    )
    prediction = ReviewedPrediction(logits, chosen, columns)  # type: ignore[arg-type]
    if any(own.review is not None for own in found):
        prediction.review = np.concatenate([0 * own.chosen > 0 if own.review is None else own.review for own in found])[
            order
        ]
    return prediction


def cross_fitted_prediction(
    model: Model,
    held_out: HeldOut,
    parts: np.ndarray,
    by_member: Mapping[str, HeldOut],
    fixed: np.ndarray,
    probabilities: bool = True,
) -> Prediction:
    """Return what the model says of the judged rows, with all that was fitted on them fitted anew for each part.

    Args:
        by_member: The members' scores, if their own calibrations in the blend were fitted on these rows.
        fixed: The labels whose calibration and thresholds were not fitted on these rows.
        probabilities: The calibration was fitted on these rows.
    """

    def decided(others: np.ndarray, rows: np.ndarray) -> Prediction:
        scores = _blended_anew(model.blend.weights, by_member, others) or held_out
        calibration = recalibrated(model.calibration, scores[others], fixed) if probabilities else model.calibration
        rule = model.rule
        if not rule.fits_on_training_rows:
            rule = model.architecture.decision.build().within(rule.hierarchy).fit(calibration.applied(scores[others]))
            rule.keep(model.rule, fixed)
        return replace(model, calibration=calibration, rule=rule).decide(scores.scored[rows])

    return cross_fitted(held_out, parts, decided)


def recalibrated(calibration: Calibration, held_out: HeldOut, fixed: np.ndarray) -> Calibration:
    """Return a calibration that is fitted on these rows, but for the `fixed` labels."""
    fitted = Calibration.fit(held_out, calibration.distribution)
    new = replace(calibration, slope=fitted.slope, offset=fitted.offset, curve=fitted.curve)
    return (
        new if calibration.distribution else new.with_maps(fixed, calibration.slope[fixed], calibration.offset[fixed])
    )


def labels_fitted_elsewhere(model: Model, labels: Labels) -> np.ndarray:
    """Return those that a run takes from an earlier model or from their descriptions."""
    return np.union1d(model.blend.weights.sole_labels(), np.flatnonzero(labels.known_counts == 0)).astype(int)


def _blended_anew(weights: Weights, by_member: Mapping[str, HeldOut], rows: np.ndarray) -> HeldOut | None:
    """The shares stay, since a few numbers cannot learn the rows by heart as a map for each label can."""
    names = [name for name, own in weights.items() if own.calibration and own.share and not own.sole and by_member]
    for name in names:
        weights = weights.with_weight(name, replace(weights[name], calibration=Calibration.fit(by_member[name][rows])))
    return weights.blended(by_member) if names else None


@contextmanager
def _without_notes() -> Iterator[None]:
    """What a rule has to say, it has said when it was fitted on all the rows."""
    logger = logging.getLogger("mlx.calibration")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
