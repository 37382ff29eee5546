"""scikit-learn's multi-label learners, on the folds, features, calibration and rule that the heads get."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.tree import DecisionTreeRegressor

from mlx import metrics
from mlx.base.components import Component
from mlx.calibration import Decider, HeldOut, Prediction, Scored
from mlx.calibration.cross_fitting import parts_of_run
from mlx.datasets import Labels, Splits
from mlx.evaluation.intervals import Outcomes, Replicates
from mlx.training.fitted import validation_units


class _Logistic(ClassifierMixin, BaseEstimator):
    """Logistic regression that also takes a label with one class, as a rare label has in some fold."""

    def fit(self, X: Any, y: np.ndarray) -> "_Logistic":
        self.classes_ = np.array([0, 1])
        self.model_ = (LogisticRegression(max_iter=200) if 0 < y.mean() < 1 else DummyClassifier()).fit(X, y)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self.model_.predict(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        yes = self.model_.predict_proba(X) @ self.model_.classes_
        return np.column_stack([1 - yes, yes])


# On 0/1 labels a regression tree splits as a classification tree does, and its output is the probability.
BASELINES: dict[str, Callable[[int], Any]] = {
    "logistic": lambda seed: MultiOutputClassifier(_Logistic()),
    "chains": lambda seed: ClassifierChain(_Logistic(), order="random", random_state=seed),
    "tree": lambda seed: DecisionTreeRegressor(min_samples_leaf=5, random_state=seed),
    "extra_trees": lambda seed: ExtraTreesRegressor(100, max_features="sqrt", random_state=seed),
}


def _with_short_indices(matrix: Any) -> Any:
    """scikit-learn's trees refuse a sparse matrix with 64-bit indices."""
    if not sparse.issparse(matrix):
        return matrix
    return sparse.csr_array(
        (matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)), shape=matrix.shape
    )


def run_baseline(
    name: str,
    splits: Splits,
    features: dict[str, Any],
    fold_of_row: np.ndarray,
    held_out: HeldOut,
    decision: Component,
    seed: int,
) -> tuple[dict[str, dict[str, float]], Replicates]:
    """Metrics by split, and the replicates of those of "val". In training, unknown labels count as negative.

    Args:
        held_out: Gives the held-out rows' labels.
    """
    features = {split: _with_short_indices(matrix) for split, matrix in features.items()}
    truth = (splits.train.truth.dense() > 0).astype(int)
    with warnings.catch_warnings(action="ignore"):
        models = [
            BASELINES[name](seed).fit(features["train"][fold_of_row != fold], truth[fold_of_row != fold])
            for fold in range(max(fold_of_row.max() + 1, 1))
        ]

    def logits(chosen: list[Any], rows: Any) -> np.ndarray:
        outputs = [getattr(model, "predict_proba", model.predict)(rows) for model in chosen]
        shares = [np.column_stack([pair[:, 1] for pair in out]) if isinstance(out, list) else out for out in outputs]
        return special.logit(np.mean(shares, axis=0).reshape(rows.shape[0], -1).clip(1e-4, 1 - 1e-4)).astype(np.float32)

    scores = np.zeros(truth.shape, np.float32)
    for fold, model in enumerate(models if (fold_of_row >= 0).any() else []):
        scores[fold_of_row == fold] = logits([model], features["train"][fold_of_row == fold])
    parts = [scores[fold_of_row >= 0], *([logits(models, features["val"])] if splits.val else [])]
    held_out = HeldOut(Scored(np.vstack(parts)), held_out.labels)
    decider = Decider.fit({name: held_out}, decision.build())

    def figures(labels: Labels, prediction: Prediction) -> dict[str, float]:
        """As for mlx's own models, a label that has only a description counts only on rows that have it."""
        measured = (splits.train.truth.known_counts > 0) | (labels.positive_counts > 0)
        return metrics.evaluate(
            *(cells[:, measured] for cells in (labels.dense(), prediction.logits, prediction.chosen))
        )

    judged = parts_of_run(held_out, fold_of_row, splits.train, splits.val)
    val = decider.cross_fitted(held_out, judged, {}, np.empty(0, int))
    calibrated = held_out[np.flatnonzero(judged >= 0)].with_scores(val.logits)
    found = {"val": figures(calibrated.labels, val)}
    if splits.test:
        found["test"] = figures(splits.test.truth, decider(Scored(logits(models, features["test"]))))
    return found, Outcomes(calibrated, val, validation_units(splits.train, splits.val, fold_of_row)).replicates
