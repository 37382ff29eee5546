"""What the report shows, worked out from an evaluation."""

import numpy as np

from mlx.evaluation import Evaluation
from mlx.evaluation.intervals import Estimate, Outcomes
from mlx.metrics import bootstrap
from mlx.metrics.sets import share

_STEPS = 50
THRESHOLDS = np.arange(1, _STEPS) / _STEPS
_PAIRS, _ROWS = 12, 24


class Findings(Outcomes):
    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation.calibrated, evaluation.prediction, evaluation.units)
        self.evaluation = evaluation

    def headline(self) -> dict[str, Estimate]:
        """Return the main metrics. Each F1 also has `_at_half`, at a threshold of 0.5, and the `_gain` over that."""
        at_half, metrics = self.matrix(self.prediction.logits >= 0), self.evaluation.metrics
        found = {name: Estimate(value) for name, value in metrics.items()} | self.evaluation.intervals
        blocks = [bootstrap.f1_scores(each, self.positive, at_half) for each in bootstrap.random_weights(self.units)]
        for name, (value,) in bootstrap.f1_scores(np.ones((len(self.known), 1)), self.positive, at_half).items():
            gains = self.evaluation.outcomes.replicates[name] - np.concatenate([block[name] for block in blocks])
            found[f"{name}_at_half"] = Estimate(value)
            found[f"{name}_gain"] = Estimate.around(metrics[name] - value, gains, self.unit_count)
        return found

    def f1_curves(self) -> dict[str, np.ndarray]:
        """F1 at each of `THRESHOLDS`: "macro_f1", "micro_f1", and "labels" as [labels, thresholds]."""
        labels, cuts = self.positive.shape[1], np.log(THRESHOLDS / (1 - THRESHOLDS)).astype(np.float32)
        above = self.known & (self.prediction.logits >= cuts[0])
        bins = self.prediction.labels[above] * len(cuts) + np.searchsorted(cuts, self.prediction.logits[above], "right")
        predicted, hits = (
            np.bincount(bins - 1, weights, labels * len(cuts)).reshape(labels, -1)[:, ::-1].cumsum(axis=1)[:, ::-1]
            for weights in (None, self.held_out.truth[above] > 0)
        )
        sizes = predicted + self.positive.sum(axis=0)[:, None]
        return bootstrap.averaged_f1(hits, sizes) | {"labels": share(2 * hits, sizes)}

    def confusions(self) -> list[tuple[int, int, int, int]]:
        """Return (missed label, label wrongly given instead, rows where that happened, all misses of the first)."""
        pairs, misses = (self.missed.T @ self.wrong).tocoo(), self.missed.sum(axis=0)
        order = np.lexsort((misses[pairs.row], -pairs.data))[:_PAIRS]
        return [(pairs.row[k], pairs.col[k], pairs.data[k], misses[pairs.row[k]]) for k in order]

    def worst_rows(self) -> np.ndarray:
        """Of the rows with a mistake, those with the greatest log loss."""
        logits, truth = self.prediction.logits, self.held_out.truth
        losses = np.nansum(np.logaddexp(0, logits) - truth * logits, axis=1)
        unlisted = self.positive.sum(axis=1) - (truth > 0).sum(axis=1)  # They get a shortlist's lowest score.
        losses += unlisted * np.logaddexp(0, -logits.min(axis=1))
        rows = np.flatnonzero((self.missed + self.wrong).sum(axis=1))
        return rows[np.argsort(-losses[rows], kind="stable")[:_ROWS]]

    def outcomes(self, row: int) -> list[list[tuple[int, float]]]:
        """A row's missed, wrong and right labels, with their probabilities; NaN for one outside its shortlist."""
        probabilities = np.full(self.positive.shape[1], np.nan)
        probabilities[self.prediction.labels[row]] = np.exp(-np.logaddexp(0, -self.prediction.logits[row]))
        return [
            [(int(label), float(probabilities[label])) for label in np.sort(cells[[row]].indices)]
            for cells in (self.missed, self.wrong, self.right)
        ]
