"""Metrics of predicted label sets, over the known cells, with 0/0 = 0."""

from typing import NamedTuple

import numpy as np


def defined_mean(values: np.ndarray) -> float:
    """The mean of the values that are not NaN; NaN if there are none."""
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if defined.size else float("nan")


def share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.zeros(np.shape(part)), where=whole > 0)


class Counts(NamedTuple):
    """Numbers of cells, for each row, for each label or in all."""

    hits: np.ndarray
    predicted: np.ndarray
    positives: np.ndarray
    known: np.ndarray

    @classmethod
    def along(cls, axis: int, truth: np.ndarray, predicted: np.ndarray) -> "Counts":
        positive, known = truth > 0, ~np.isnan(truth)
        masks = (positive & predicted, known & predicted, positive, known)
        return cls(*(np.count_nonzero(mask, axis=axis) for mask in masks))

    @property
    def errors(self) -> np.ndarray:
        return self.predicted + self.positives - 2 * self.hits

    def rates(self) -> dict[str, np.ndarray]:
        return {
            "f1": share(2 * self.hits, self.predicted + self.positives),
            "precision": share(self.hits, self.predicted),
            "recall": share(self.hits, self.positives),
        }


def set_metrics(by_row: Counts, by_label: Counts) -> dict[str, float]:
    by_row = Counts(*(count[by_row.known > 0] for count in by_row))
    pooled = Counts(*(count.sum(keepdims=True) for count in by_label))
    metrics: dict[str, float] = {}
    for average, counts in [("macro", by_label), ("micro", pooled), ("example", by_row)]:
        metrics |= {f"{average}_{name}": defined_mean(rate) for name, rate in counts.rates().items()}
    hamming_loss = float(share(pooled.errors, pooled.known)[0])
    return metrics | {
        "macro_accuracy": 1 - defined_mean(share(by_label.errors, by_label.known)[by_label.known > 0]),
        "micro_accuracy": 1 - hamming_loss,
        "example_accuracy": defined_mean(share(by_row.hits, by_row.hits + by_row.errors)),
        "subset_accuracy": defined_mean(1.0 * (by_row.errors == 0)),
        "hamming_loss": hamming_loss,
    }
