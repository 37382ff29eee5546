"""Metrics of scores. Definitions follow Zhang and Zhou (TKDE 2014); ties are treated as in scikit-learn."""

from collections.abc import Sequence

import numpy as np

from mlx.metrics.ranks import Ranks
from mlx.metrics.sets import defined_mean


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.full(len(numerator), np.nan), where=denominator > 0)


def average_precision(ranks: Ranks) -> np.ndarray:
    """For each ranked row; NaN without a positive."""
    return _ratio(ranks.row_sums(ranks.positives_at_least / ranks.at_least), ranks.positives)


def auc(ranks: Ranks) -> np.ndarray:
    """For each ranked row, with a tie counting one half; NaN without both classes."""
    negatives_ahead = (ranks.above - ranks.positives_above + ranks.at_least - ranks.positives_at_least) / 2
    return 1 - _ratio(ranks.row_sums(negatives_ahead), ranks.positives * (ranks.known - ranks.positives))


def label_metrics(by_label: Ranks) -> dict[str, float]:
    precisions, areas = average_precision(by_label), auc(by_label)
    return {
        "map": defined_mean(precisions),
        "macro_auc": defined_mean(areas),
        "map_skipped_labels": int(np.isnan(precisions).sum()),
        "macro_auc_skipped_labels": int(np.isnan(areas).sum()),
    }


def break_even_f1(by_label: Ranks) -> dict[str, float]:
    """F1 when each label is given as often as it is true, which needs no fitted threshold. Ties share their places."""
    given = by_label.positives[by_label.row]
    places = np.minimum(by_label.at_least, given) - np.minimum(by_label.above, given)
    hits = by_label.row_sums(places / (by_label.at_least - by_label.above))
    return {
        "macro_f1": defined_mean(_ratio(hits, by_label.positives)),
        "micro_f1": float(hits.sum() / max(by_label.positives.sum(), 1)),
    }


def row_metrics(by_row: Ranks) -> dict[str, float]:
    """Means over the rows that have a positive. A tie takes its worst rank."""
    return {name: defined_mean(values) for name, values in row_figures(by_row).items()}


def row_figures(by_row: Ranks) -> dict[str, np.ndarray]:
    """What `row_metrics` averages, with NaN for a row without a positive."""
    labelled = by_row.positives > 0
    misordered = by_row.row_sums(by_row.at_least - by_row.positives_at_least)
    pairs = np.maximum(by_row.positives * (by_row.known - by_row.positives), 1)
    last = np.cumsum(by_row.positives)[labelled] - 1
    best, worst = last, last - by_row.positives[labelled] + 1
    coverage, one_error = np.full((2, len(labelled)), np.nan)
    coverage[labelled] = by_row.at_least[worst] - 1.0
    one_error[labelled] = by_row.at_least[best] > by_row.positives_at_least[best]
    return {
        "lrap": average_precision(by_row),
        "ranking_loss": np.where(labelled, misordered / pairs, np.nan),
        "coverage": coverage,
        "one_error": one_error,
    }


def inverse_propensities(positives: np.ndarray, rows: int) -> np.ndarray:
    """From the training counts, by Jain, Prabhu and Varma (KDD 2016) with their usual A = 0.55 and B = 1.5."""
    return 1 + max(np.log(max(rows, 1)) - 1, 0) * (2.5 / (positives + 1.5)) ** 0.55


def top_k_metrics(by_row: Ranks, ks: Sequence[int], weights: np.ndarray | None = None) -> dict[str, float]:
    """P@k over all rows with a known cell; R@k and nDCG@k over rows with a positive. Tied cells share their places.

    With `weights`, the labels' inverse propensities, also PSP@k: the weighted hits over the most that were possible.
    """
    metrics = {}
    tie_size = by_row.at_least - by_row.above
    for k in ks:
        first, last = np.minimum(by_row.above, k), np.minimum(by_row.at_least, k)
        hits = by_row.row_sums((last - first) / tie_size)
        gain_up_to = np.append(0, np.cumsum(1 / np.log2(np.arange(k) + 2)))
        gain = by_row.row_sums((gain_up_to[last] - gain_up_to[first]) / tie_size)
        metrics[f"p@{k}"] = defined_mean(hits[by_row.known > 0] / k)
        metrics[f"r@{k}"] = defined_mean(_ratio(hits, by_row.positives))
        metrics[f"ndcg@{k}"] = defined_mean(_ratio(gain, gain_up_to[np.minimum(by_row.positives, k)]))
        if weights is not None:
            worth = weights[by_row.label]
            place = np.arange(len(worth)) - (np.cumsum(by_row.positives) - by_row.positives)[by_row.row]
            possible = worth[np.lexsort((-worth, by_row.row))][place < k].sum()
            metrics[f"psp@{k}"] = float(worth @ ((last - first) / tie_size) / possible) if possible else float("nan")
    return metrics
