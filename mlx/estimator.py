"""The scikit-learn estimator."""

from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from mlx import metrics
from mlx.architecture import Architecture
from mlx.components import checked_options
from mlx.datasets import Dataset, Inputs, Labels, as_inputs, as_labels
from mlx.datasets.memory import item_kind
from mlx.errors import require
from mlx.training import Settings, fit

Options = dict[str, Any] | None


class MultiLabelClassifier(MultiOutputMixin, ClassifierMixin, BaseEstimator):
    """`mlx train` as a scikit-learn estimator, with the same defaults.

    X is an array, a sparse matrix, a data frame, or a list of texts, image paths or PIL images. Y is a [rows, labels]
    matrix or data frame with NaN for unknown, or a list of names for each row; `predict` returns a 0/1 matrix. A
    one-dimensional y is an ordinary class target, for which `predict` returns the likeliest class.

    Args:
        encoder, head, loss, decision: A name or a class; None is chosen from the data, or by the head.
        encoder_options, head_options, loss_options, decision_options: As in `head_options={"partners": 5}`.
        epochs, batch_size, lr, folds, precision, device: As `trainer.*`; `trainer_options` takes the others.

    Attributes:
        model_: The trained `mlx.Model`, which can be saved.
        classes_: The label of each column: names where Y had them, else 0, 1, ...
    """

    def __init__(
        self,
        encoder: str | type | None = None,
        head: str | type = "linear",
        loss: str | type | None = None,
        decision: str | type = "balanced_f1",
        *,
        encoder_options: Options = None,
        head_options: Options = None,
        loss_options: Options = None,
        decision_options: Options = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        folds: int | None = None,
        precision: str = "auto",
        device: str = "auto",
        trainer_options: Options = None,
        random_state: Any = 0,
    ) -> None:
        self.encoder, self.head, self.loss, self.decision = encoder, head, loss, decision
        self.encoder_options, self.head_options = encoder_options, head_options
        self.loss_options, self.decision_options = loss_options, decision_options
        self.epochs, self.batch_size, self.lr, self.folds = epochs, batch_size, lr, folds
        self.precision, self.device, self.trainer_options = precision, device, trainer_options
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Rows that share a value in `groups` stay in one fold."""
        require(y is not None, "MultiLabelClassifier requires y to be passed, but the target y is None")
        inputs, labels = self._inputs(X, reset=True), self._labels(y)
        require(len(inputs) == len(labels), f"X has {len(inputs)} rows, but y has {len(labels)}")
        require(len(inputs) > 1, "cannot hold rows out of 1 sample")
        choices = {
            group: {**(getattr(self, f"{group}_options") or {}), "_target_": getattr(self, group)}
            for group in ("encoder", "head", "loss", "decision")
        }
        named = {name: getattr(self, name) for name in ("epochs", "batch_size", "lr", "folds", "precision", "device")}
        settings = Settings(**checked_options(Settings, named | (self.trainer_options or {}), "trainer"))
        is_seed = isinstance(self.random_state, int | np.integer)
        seed = int(self.random_state if is_seed else check_random_state(self.random_state).randint(2**31))
        dataset = Dataset(
            "X, y", np.arange(len(inputs)), inputs, labels, None if groups is None else np.asarray(groups)
        )
        with torch.random.fork_rng(devices=[]):
            self.model_ = fit(dataset, None, Architecture.choose(inputs.kinds, **choices), settings, seed).model
        return self

    def predict(self, X: Any) -> np.ndarray:
        inputs = self._inputs(X)
        prediction = self.model_.prediction(inputs)
        if self.multilabel_:
            return prediction.matrix(prediction.chosen.astype(int), len(self.classes_))
        likeliest = np.take_along_axis(prediction.labels, prediction.logits.argmax(axis=1)[:, None], axis=1)
        return self.classes_[likeliest].reshape(self._row_shape)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, [rows, labels]."""
        inputs = self._inputs(X)
        prediction = self.model_.prediction(inputs)
        shares = special.softmax(special.log_expit(prediction.logits.astype(float)), axis=1)
        return prediction.matrix(prediction.probabilities if self.multilabel_ else shares, len(self.classes_))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Subset accuracy, as for scikit-learn's own classifiers, over the known cells."""
        predicted = self.predict(X)
        if not self.multilabel_:
            return accuracy_score(y, predicted, sample_weight=sample_weight)
        labels = as_labels(y)
        by_name = labels.listed or set(labels.names) == set(self.model_.labels)
        truth = (labels.aligned(self.model_.labels) if by_name else labels).dense()
        if sample_weight is None:
            return metrics.evaluate(truth, predicted)["subset_accuracy"]
        return accuracy_score(np.where(np.isnan(truth), predicted, truth > 0), predicted, sample_weight=sample_weight)

    def _inputs(self, X: Any, reset: bool = False) -> Inputs:
        if not reset:
            check_is_fitted(self)
        schema = None if reset else self.model_.schema
        if isinstance(X, pd.DataFrame):  # Its columns are matched by name, and may hold categories.
            if reset:
                validate_data(self, X, skip_check_array=True)
            return as_inputs(X, schema)
        is_list = isinstance(X, list | tuple | pd.Series) or (isinstance(X, np.ndarray) and X.ndim == 1)
        if not (item_kind(list(X[:100]) if is_list else [], schema) or (schema and schema.numeric != schema.columns)):
            X = validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan")
        return as_inputs(X, schema)

    def _labels(self, y: Any) -> Labels:
        if not isinstance(y, list | tuple | pd.DataFrame) and not sparse.issparse(y):
            y = np.asarray(y)
        rows = y if isinstance(y, list | tuple) or (isinstance(y, np.ndarray) and y.ndim == 1) else [[]]
        is_class_column = isinstance(y, np.ndarray) and y.shape[1:] == (1,) and not all(map(_is_indicator, y[:, 0]))
        self.multilabel_ = not is_class_column and not all(map(_is_class, rows))
        if self.multilabel_:
            labels = as_labels(y)
            numbered = labels.names == [str(column) for column in range(len(labels.names))]
            self.classes_ = np.arange(len(labels.names)) if numbered else np.array(labels.names)
            return labels
        check_classification_targets(y)
        self.classes_, codes = np.unique(np.ravel(y), return_inverse=True)
        self._row_shape = (-1, 1) if is_class_column else (-1,)
        one_hot = sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
        return Labels.from_matrix([str(column) for column in range(len(self.classes_))], one_hot)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.classifier_tags.multi_label = True
        return tags


def _is_class(value: Any) -> bool:
    return np.isscalar(value) and not (isinstance(value, str) and any(mark in value for mark in ",;|"))


def _is_indicator(value: Any) -> bool:
    return not isinstance(value, str) and not abs(value) > 1
