"""Metrics of predicted label sets, over the known cells."""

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

    @property
    def is_active(self) -> np.ndarray:
        """Where there is a positive or a prediction, and so an F1."""
        return self.predicted + self.positives > 0

    def rates(self, if_inactive: float = 0.0) -> dict[str, np.ndarray]:
        """Each is `if_inactive` where there is neither a positive nor a prediction, and otherwise 0 for 0/0."""
        wholes = {"f1": (self.predicted + self.positives) / 2, "precision": self.predicted, "recall": self.positives}
        return {name: np.where(self.is_active, share(self.hits, whole), if_inactive) for name, whole in wholes.items()}


def set_metrics(by_row: Counts, by_label: Counts) -> dict[str, float]:
    """A label with no positive and no prediction is left out of the means, and a row with neither is right."""
    by_row = Counts(*(count[by_row.known > 0] for count in by_row))
    pooled = Counts(*(count.sum(keepdims=True) for count in by_label))
    metrics: dict[str, float] = {}
    for average, counts, if_inactive in [
        ("macro", by_label, np.nan),
        ("micro", pooled, np.nan),
        ("example", by_row, 1.0),
    ]:
        metrics |= {f"{average}_{name}": defined_mean(rate) for name, rate in counts.rates(if_inactive).items()}
    hamming_loss = float(share(pooled.errors, pooled.known)[0])
    overlaps = np.where(by_row.is_active, share(by_row.hits, by_row.hits + by_row.errors), 1.0)
    return metrics | {
        "macro_f1_all_labels": defined_mean(by_label.rates()["f1"]),
        "macro_accuracy": 1 - defined_mean(share(by_label.errors, by_label.known)[by_label.known > 0]),
        "micro_accuracy": 1 - hamming_loss,
        "example_accuracy": defined_mean(overlaps),
        "subset_accuracy": defined_mean(1.0 * (by_row.errors == 0)),
        "hamming_loss": hamming_loss,
    }
