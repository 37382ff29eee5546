"""The six measures of Geng, "Label Distribution Learning" (TKDE 2016)."""

import numpy as np

from mlx.metrics.sets import defined_mean, share


def distribution_metrics(truth: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Means over rows, both [rows, labels]. Where cells are unknown (NaN), both are scaled to 1 over the others."""
    truth, predicted = np.asarray(truth, float), np.asarray(predicted, float)
    rows = np.nansum(truth, axis=1) > 0
    known = [np.where(np.isnan(truth), 0, part)[rows] for part in (truth, predicted)]
    true, found = (share(part, part.sum(axis=1, keepdims=True)) for part in known)
    gap = np.abs(true - found)
    by_row = {
        "chebyshev": gap.max(axis=1),
        "clark": np.linalg.norm(share(gap, true + found), axis=1),
        "canberra": share(gap, true + found).sum(axis=1),
        "kl": (true * np.log(np.maximum(true, 1e-30) / np.maximum(found, 1e-30))).sum(axis=1),
        "cosine": share((true * found).sum(axis=1), np.linalg.norm(true, axis=1) * np.linalg.norm(found, axis=1)),
        "intersection": np.minimum(true, found).sum(axis=1),
    }
    return {name: defined_mean(values) for name, values in by_row.items()}
