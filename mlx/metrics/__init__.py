"""Multi-label metrics that skip unknown cells. docs/metrics.md defines each one."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mlx.base.errors import MlxError, require
from mlx.metrics import ranking
from mlx.metrics.ranks import Cells
from mlx.metrics.sets import set_metrics
from mlx.metrics.shortlists import Shortlists

__all__ = ["evaluate", "mean_average_precision", "per_label", "ranking_metrics"]

KS = (1, 3, 5)

Matrix: TypeAlias = ArrayLike | sparse.sparray  # Also a data frame, or a tensor on any device.


def evaluate(
    y_true: Matrix,
    scores: Matrix,
    predicted: Matrix | None = None,
    *,
    ks: Sequence[int] = KS,
    inverse_propensities: ArrayLike | None = None,
) -> dict[str, float]:
    """Compute every metric. One that the data leaves undefined is NaN.

    Args:
        y_true: [rows, labels]; 0 is negative, a value in (0, 1] positive, NaN unknown.
        scores: [rows, labels]; higher is likelier.
        predicted: [rows, labels] of 0 and 1; by default `scores >= 0.5`.
        ks: The depths for P@k, R@k and nDCG@k.
        inverse_propensities: [labels], for PSP@k; see `ranking.inverse_propensities`.

    Returns:
        Each metric under its name, such as "macro_f1" and "map".

    Example:
        mlx.metrics.evaluate([[1, 0], [0, np.nan]], [[0.9, 0.2], [0.4, 0.7]])["micro_f1"]  # 1.0
    """
    truth, scores = _checked(y_true, scores)
    weights = None if inverse_propensities is None else np.asarray(inverse_propensities, float)
    return all_metrics(Cells(truth, scores), _chosen(scores, predicted, y_true), ks, weights)


def all_metrics(
    cells: Cells | Shortlists, chosen: np.ndarray, ks: Sequence[int] = KS, weights: np.ndarray | None = None
) -> dict[str, float]:
    by_row, pooled = cells.by_row(), cells.pooled()
    return {
        **set_metrics(cells.counts(1, chosen), cells.counts(0, chosen)),
        **ranking.label_metrics(cells.by_label()),
        "micro_auc": float(ranking.auc(pooled)[0]),
        "pooled_ap": float(ranking.average_precision(pooled)[0]),
        **ranking.row_metrics(by_row),
        **ranking.top_k_metrics(by_row, ks, weights),
    }


def ranking_metrics(y_true: Matrix, scores: Matrix) -> dict[str, float]:
    """Only `map`, `macro_auc`, `lrap`, `ranking_loss`, `coverage` and `one_error`."""
    cells = Cells(*_checked(y_true, scores))
    return ranking.label_metrics(cells.by_label()) | ranking.row_metrics(cells.by_row())


def mean_average_precision(y_true: Matrix, scores: Matrix) -> float:
    return ranking.defined_mean(ranking.average_precision(Cells(*_checked(y_true, scores)).by_label()))


def per_label(y_true: Matrix, scores: Matrix, predicted: Matrix | None = None) -> dict[str, np.ndarray]:
    """Measure each label by itself. The arguments are those of `evaluate`.

    Returns:
        The columns `support`, `predicted`, `f1`, `precision`, `recall`, `ap` and `auc`, each [labels].

    Example:
        pd.DataFrame(mlx.metrics.per_label(y_true, scores), index=model.labels)
    """
    truth, scores = _checked(y_true, scores)
    return label_table(Cells(truth, scores), _chosen(scores, predicted, y_true))


def label_table(cells: Cells | Shortlists, chosen: np.ndarray) -> dict[str, np.ndarray]:
    counts, ranks = cells.counts(0, chosen), cells.by_label()
    return {
        "support": counts.positives,
        "predicted": counts.predicted,
        **counts.rates(np.nan),
        "ap": ranking.average_precision(ranks),
        "auc": ranking.auc(ranks),
    }


def _matrix(values: Any, like: Any = None) -> np.ndarray:
    if hasattr(values, "columns"):  # A data frame; two that have the same column names are matched by those.
        same_names = hasattr(like, "columns") and set(like.columns) == set(values.columns)
        return (values[list(like.columns)] if same_names else values).to_numpy(float, na_value=np.nan)
    if hasattr(values, "detach"):  # A torch tensor, on any device.
        values = values.detach().cpu().double()
    try:
        matrix = np.asarray(values.toarray() if sparse.issparse(values) else values)
        return matrix.astype(float) if matrix.dtype.kind not in "biuf" else matrix
    except (ValueError, TypeError) as error:
        raise MlxError("metrics take [rows, labels] matrices of numbers, not lists of names") from error


def _checked(y_true: Matrix, scores: Matrix) -> tuple[np.ndarray, np.ndarray]:
    truth, scores = _matrix(y_true), _matrix(scores, y_true)
    require(truth.ndim == 2 and truth.size, f"y_true must be a non-empty [rows, labels] matrix, not {truth.shape}")
    require(scores.shape == truth.shape, f"scores have shape {scores.shape}, but y_true has {truth.shape}")
    low, high = np.fmin.reduce(truth, axis=None), np.fmax.reduce(truth, axis=None)
    require(not (low < 0 or high > 1), f"y_true must lie in [0, 1], with NaN for unknown; it runs from {low} to {high}")
    require(not np.isnan(scores.min()), "scores contain NaN")
    return truth, scores if scores.dtype in (np.float32, np.float64) else scores.astype(float)


def _chosen(scores: np.ndarray, predicted: Matrix | None, y_true: Matrix) -> np.ndarray:
    if predicted is None:
        return scores >= 0.5
    chosen = _matrix(predicted, y_true)
    require(chosen.shape == scores.shape, f"predicted has shape {chosen.shape}, but y_true has {scores.shape}")
    require(chosen.dtype == bool or np.isin(chosen, (0, 1)).all(), "predicted must hold only 0 and 1")
    return chosen.astype(bool)
