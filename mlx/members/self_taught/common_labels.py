"""A label that a third of the rows have never scores two standard deviations high, so its cut must come down."""

import numpy as np

_LEAST_SKEW_OF_RARE_LABELS = 1.2
_CLEAR_SPLIT = 0.7  # The share of the variance between two groups. Halving a normal distribution gives 0.64.


def shortfall_of_skew(scores: np.ndarray) -> float:
    """Return how far to lower the cut on these standard scores. Rare labels would give them a long upper tail."""
    return float(np.clip(_LEAST_SKEW_OF_RARE_LABELS - np.mean(scores**3), 0, _LEAST_SKEW_OF_RARE_LABELS))


def gaps(scores: np.ndarray) -> np.ndarray:
    """Return [labels] where each label's scores fall into two groups (Otsu, 1979), or infinity where they do not."""
    rows, labels = scores.shape
    if rows < 2:
        return np.full(labels, np.inf)
    ordered, below = np.sort(scores, axis=0), np.arange(1, rows)[:, None]
    between = np.cumsum(ordered - ordered.mean(0), axis=0)[:-1] ** 2 / (below * (rows - below))
    last, columns = between.argmax(0), np.arange(labels)
    middle = (ordered[last, columns] + ordered[last + 1, columns]) / 2
    return np.where(between[last, columns] > _CLEAR_SPLIT * ordered.var(0), middle, np.inf)
