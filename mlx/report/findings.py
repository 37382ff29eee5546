"""What the report shows, worked out from an evaluation."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlx.evaluation import Evaluation
from mlx.metrics import bootstrap, ranking
from mlx.metrics.sets import share

_STEPS = 50
THRESHOLDS = np.arange(1, _STEPS) / _STEPS
_PAIRS, _ROWS = 12, 24


class Estimate(NamedTuple):
    """A figure with its 95% interval."""

    value: float
    low: float = np.nan
    high: float = np.nan

    @classmethod
    def around(cls, value: float, replicates: np.ndarray) -> "Estimate":
        """The replicates' spread is centred on the value, since with many rare labels their macro-F1 lies below it."""
        return cls(value, *np.clip(value + np.quantile(replicates - replicates.mean(), [0.025, 0.975]), -1, 1))


class Findings:
    """The matrices are 0/1, sparse and [rows, labels], over the known cells."""

    def __init__(self, evaluation: Evaluation) -> None:
        self.evaluation, self.held_out, self.prediction = evaluation, evaluation.calibrated, evaluation.prediction
        self.known = ~np.isnan(self.held_out.truth)
        self.positive = self.held_out.labels.positive
        self.chosen = self._matrix(self.prediction.chosen)
        self.right = self.positive * self.chosen
        self.missed, self.wrong = self.positive - self.right, self.chosen - self.right

    def _matrix(self, entries: np.ndarray) -> sparse.csr_array:
        rows, places = np.nonzero(entries & self.known)
        cells = (np.ones(len(rows), np.int32), (rows, self.prediction.labels[rows, places]))
        return sparse.csr_array(cells, shape=self.positive.shape)

    def headline(self) -> dict[str, Estimate]:
        """Return the main metrics. Each F1 also has `_at_half`, at a threshold of 0.5, and the `_gain` over that."""
        counts = self.held_out.cells.counts(1, self.prediction.chosen)
        by_row = {
            "example_f1": np.where(counts.known > 0, counts.rates(1.0)["f1"], np.nan),
            "subset_accuracy": np.where(counts.known > 0, counts.errors == 0, np.nan),
            "lrap": ranking.average_precision(self.held_out.cells.by_row()),
        }
        at_half = self._matrix(self.prediction.logits >= 0)

        def set_figures(weights: np.ndarray) -> dict[str, np.ndarray]:
            found, halved = (bootstrap.f1_scores(weights, self.positive, chosen) for chosen in (self.chosen, at_half))
            for name, values in halved.items():
                found |= {f"{name}_at_half": values, f"{name}_gain": found[name] - values}
            return found | {name: bootstrap.row_mean(weights, values) for name, values in by_row.items()}

        blocks = []
        for weights in bootstrap.random_weights(len(self.known)):
            blocks.append(set_figures(weights))
            if not self.held_out.scored.is_shortlist:
                blocks[-1]["map"] = bootstrap.mean_average_precision(weights, self.held_out.truth, self.held_out.scores)
        values = {name: found[0] for name, found in set_figures(np.ones((len(self.known), 1))).items()}
        values |= self.evaluation.metrics
        return {"map": Estimate(values["map"])} | {
            name: Estimate.around(values[name], np.concatenate([block[name] for block in blocks])) for name in blocks[0]
        }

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
