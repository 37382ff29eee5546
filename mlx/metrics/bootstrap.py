"""How far the metrics would move on another sample of rows.

This is the Bayesian bootstrap (Rubin, Annals of Statistics, 1981): each replicate gives the rows random weights.
Drawing rows instead would lose a rare label's positives in many replicates, and drag macro-F1 down.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from mlx.metrics.sets import share

REPLICATES = 200
_WEIGHTS_AT_ONCE = 20_000_000


def random_weights(units: np.ndarray) -> Iterator[np.ndarray]:
    """Yield blocks of [rows, replicates]. A weight depends only on the row's unit, so that two models' are paired.

    Args:
        units: [rows] a number from 0, which the rows of one group share.
    """
    count = int(units.max()) + 1
    for replicates in np.array_split(
        np.arange(REPLICATES), min(REPLICATES * len(units) // _WEIGHTS_AT_ONCE + 1, REPLICATES)
    ):
        randoms = map(np.random.default_rng, replicates)
        yield np.column_stack([random.standard_exponential(count, np.float32)[units] for random in randoms])


def f1_scores(weights: np.ndarray, positive: sparse.csr_array, chosen: sparse.csr_array) -> dict[str, np.ndarray]:
    """Macro-F1 and micro-F1 in each replicate, from 0/1 matrices [rows, labels] of the known cells."""
    active = np.flatnonzero((positive + chosen).sum(axis=0))
    return averaged_f1(*(label_sums(weights, cells[:, active]) for cells in (positive * chosen, positive + chosen)))


def label_sums(weights: np.ndarray, cells: sparse.csr_array) -> np.ndarray:
    """[labels, replicates] the weight of each label's marked rows."""
    return cells.T.astype(np.float32) @ weights


def averaged_f1(hits: np.ndarray, sizes: np.ndarray) -> dict[str, np.ndarray]:
    """Macro-F1 and micro-F1 for each column of [labels, columns]. `sizes` counts positives and predictions."""
    macro = share(share(2 * hits, sizes).sum(axis=0), np.count_nonzero(sizes, axis=0))
    return {"macro_f1": macro, "micro_f1": share(2 * hits.sum(axis=0), sizes.sum(axis=0))}


def row_mean(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The mean of a figure for each row, in each replicate, over the rows where it is not NaN."""
    return share(np.nan_to_num(values) @ weights, ~np.isnan(values) @ weights)


def ranking_means(weights: np.ndarray, truth: np.ndarray, scores: np.ndarray) -> dict[str, np.ndarray]:
    """mAP and macro-AUC in each replicate. `truth` and `scores` are [rows, labels]."""
    precisions, areas, totals = [], [], weights.sum(axis=0)
    for label in np.flatnonzero((truth > 0).any(axis=0)):
        label_truth, label_scores = truth[:, label].copy(), scores[:, label].copy()
        cuts = np.unique(-label_scores[label_truth > 0])
        # Each row joins the highest positive that it reaches, so the weights above a cut are a short running sum.
        rows = np.flatnonzero(~np.isnan(label_truth) & (-label_scores <= cuts[-1]))
        place = np.searchsorted(cuts, -label_scores[rows]) + len(cuts) * (label_truth[rows] > 0)
        members = sparse.csr_array((np.ones(len(rows), np.float32), (place, rows)), (2 * len(cuts), len(truth)))
        negatives, positives = np.split(members @ weights, 2)
        precision, of_positives = (
            share(positives.cumsum(axis=0), (positives + negatives).cumsum(axis=0)),
            positives.sum(0),
        )
        precisions.append(share((precision * positives).sum(axis=0), of_positives))
        if (label_truth == 0).any():
            of_negatives = totals - of_positives - weights[np.isnan(label_truth)].sum(axis=0)
            areas.append(1 - share((negatives.cumsum(axis=0) * positives).sum(axis=0), of_positives * of_negatives))
    return {name: np.mean(found, axis=0) for name, found in {"map": precisions, "macro_auc": areas}.items() if found}
