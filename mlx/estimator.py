"""The scikit-learn estimator."""

from dataclasses import replace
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
from mlx.base.errors import NoFeatures, listing, require
from mlx.calibration import Prediction
from mlx.datasets import Dataset, Inputs, Labels, ReadOptions, Schema, Splits, as_inputs, as_labels, schema_of
from mlx.datasets.memory import guessed_roles
from mlx.datasets.options import Request
from mlx.datasets.parsing.label_lists import read_label_lists
from mlx.datasets.parsing.table import Table
from mlx.datasets.readers import frames
from mlx.datasets.sources import Sources
from mlx.datasets.values import as_cell, as_rows, is_data_set, is_instance, item_kind
from mlx.training.fit import fit
from mlx.training.options import Options

OptionDict = dict[str, Any] | None


class MultiLabelClassifier(MultiOutputMixin, ClassifierMixin, BaseEstimator):
    """`mlx train` as a scikit-learn estimator, with the same defaults.

    X is an array, a sparse matrix, a data frame, a Hugging Face or torch `Dataset`, or a list of texts, images or
    dicts. Y is a [rows, labels] matrix or data frame with NaN for unknown, or a list of names for each row; `predict`
    returns a 0/1 matrix. A one-dimensional y is an ordinary class target, for which `predict` returns the likeliest
    class.

    Args:
        encoder, head, loss, decision: What `mlx.train` takes; None is chosen from the data, or by the head.
        encoder_options, head_options, loss_options, decision_options: As in `head_options={"partners": 5}`.
            A grid search sets one of them as `head_options__partners`.
        epochs, batch_size, lr, folds, precision, device: As the `trainer.*` settings.
        trainer_options: The other `trainer.*` settings, such as `{"monitor": "macro_f1"}`.
        random_state: The seed.
        text, image, features: Which columns of a frame hold what, as for `mlx.train`. If none is given, columns of
            sentences are texts, a column of images is the image, and the others are features.
        preset, members: "best" to blend the members that suit the data, or those members, as for `mlx.train`.

    Example:
        classifier = mlx.MultiLabelClassifier(head="cocoa").fit(X, Y)
        classifier.predict_proba(X_new)

    Attributes:
        model_: The trained `mlx.Model`, which can be saved.
        classes_: The label of each column: names where Y had them, else 0, 1, ...
    """

    def __init__(
        self,
        encoder: Any = None,
        head: Any = None,
        loss: Any = None,
        decision: str | type = "balanced_f1",
        *,
        encoder_options: OptionDict = None,
        head_options: OptionDict = None,
        loss_options: OptionDict = None,
        decision_options: OptionDict = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        folds: int | None = None,
        precision: str = "auto",
        device: str = "auto",
        trainer_options: OptionDict = None,
        random_state: Any = 0,
        text: str | list[str] | None = None,
        image: str | None = None,
        features: str | list[str] | None = None,
        preset: Any = None,
        members: Any = None,
    ) -> None:
        self.encoder, self.head, self.loss, self.decision = encoder, head, loss, decision
        self.encoder_options, self.head_options = encoder_options, head_options
        self.loss_options, self.decision_options = loss_options, decision_options
        self.epochs, self.batch_size, self.lr, self.folds = epochs, batch_size, lr, folds
        self.precision, self.device, self.trainer_options = precision, device, trainer_options
        self.random_state, self.text, self.image, self.features = random_state, text, image, features
        self.preset, self.members = preset, members

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle may lack parameters that were added since."""
        super().__setstate__(vars(type(self)()) | state)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, and with `deep` also each option that is set, as `head_options__partners`."""
        parameters = super().get_params(deep)
        groups = {name: value for name, value in parameters.items() if deep and name.endswith("_options")}
        return parameters | {
            f"{name}__{key}": value
            for name, options in groups.items()
            if isinstance(options, dict)
            for key, value in options.items()
        }

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters, or single options such as `encoder_options__dropout`."""
        options = {name: parameters.pop(name) for name in list(parameters) if "_options__" in name}
        super().set_params(**parameters)
        for name, value in options.items():
            group, _, key = name.partition("__")
            super().set_params(**{group: (getattr(self, group, None) or {}) | {key: value}})
        return self

    def fit(
        self,
        X: Any,
        y: Any = None,
        groups: Any = None,
        *,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Train and calibrate.

        Args:
            X: The inputs.
            y: The labels. A torch `Dataset` of (input, labels) pairs brings its own.
            groups: [rows]; those that share a value stay in one fold.
            sample_weight: [rows]; training draws each row in proportion to its weight, and leaves out those of weight
                0. Early stopping and calibration count every held-out row once.
            X_val, y_val: Validation rows, for early stopping and calibration.
        """
        require(X_val is not None or y_val is None, "y_val is given, but X_val is not")
        X, y = _with_own_labels(X, y)
        require(y is not None, "MultiLabelClassifier requires y to be passed, but the target y is None")
        (inputs, reading), labels = self._training_inputs(X), self._labels(y)
        require(len(inputs) == len(labels), f"X has {len(inputs)} rows, but y has {len(labels)}")
        require(len(inputs) > 1, "cannot hold rows out of 1 sample")
        groups = None if groups is None else np.asarray(groups)
        require(groups is None or groups.shape == (len(inputs),), "groups must have one value for each row of X")
        train = _weighted(Dataset("X, y", np.arange(len(inputs)), inputs, labels, groups), sample_weight)
        val = None if X_val is None else self._validation(*_with_own_labels(X_val, y_val), schema_of(train), reading)
        choices = {group: self._choice(group) for group in ("encoder", "head", "loss", "decision")}
        named = {name: getattr(self, name) for name in ("epochs", "batch_size", "lr", "folds", "precision", "device")}
        trainer = {name: value for name, value in named.items() if value not in (None, "auto")}
        is_seed = isinstance(self.random_state, int | np.integer)
        seed = int(self.random_state if is_seed else check_random_state(self.random_state).randint(2**31))
        with torch.random.fork_rng(devices=[]):
            options = Options(choices, trainer | (self.trainer_options or {}), self.preset, self.members, seed=seed)
            model = fit(options, Splits(train, val)).model
        self.model_ = replace(model, reading=replace(reading, features=None))
        return self

    def predict(self, X: Any, given: Any = None) -> np.ndarray:
        """Return a 0/1 matrix [rows, labels], or each row's class. `given` is as for `Model.predict`."""
        prediction = self._prediction(X, given)
        if self.multilabel_:
            return prediction.matrix(prediction.chosen.astype(int), len(self.classes_))
        likeliest = np.take_along_axis(prediction.labels, prediction.logits.argmax(axis=1)[:, None], axis=1)
        return self.classes_[likeliest].reshape(self._row_shape)

    def predict_proba(self, X: Any, given: Any = None) -> np.ndarray:
        """Return calibrated probabilities, [rows, labels]."""
        prediction = self._prediction(X, given)
        shares = special.softmax(special.log_expit(prediction.logits.astype(float)), axis=1)
        return prediction.matrix(prediction.probabilities if self.multilabel_ else shares, len(self.classes_))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the subset accuracy, as for scikit-learn's own classifiers, over the known cells."""
        predicted = self.predict(X)
        if not self.multilabel_:
            return accuracy_score(y, predicted, sample_weight=sample_weight)
        truth = _in_order(as_labels(y), self.model_.labels).dense()
        if sample_weight is None:
            return metrics.evaluate(truth, predicted)["subset_accuracy"]
        return accuracy_score(np.where(np.isnan(truth), predicted, truth > 0), predicted, sample_weight=sample_weight)

    def _choice(self, group: str) -> dict[str, Any]:
        choice = getattr(self, group)
        return (choice if isinstance(choice, dict) else {"_target_": choice}) | (
            getattr(self, f"{group}_options") or {}
        )

    def _prediction(self, X: Any, given: Any) -> Prediction:
        check_is_fitted(self)
        require(given is None or self.multilabel_, "given= needs a model of several labels a row, not of classes")
        model = self.model_
        return model.prediction(model.checked_inputs(self._inputs(X, model.schema, model.reading)), given)

    def _training_inputs(self, X: Any) -> tuple[Inputs, ReadOptions]:
        named = {
            role: columns for role in ("text", "image", "features") if (columns := getattr(self, role)) is not None
        }
        reading = Sources.of(named or guessed_roles(X)).options
        try:
            return self._inputs(X, None, reading), reading
        except NoFeatures:
            if named or not reading.features:
                raise
        reading = replace(reading, features=None)  # The columns beside the texts were only ids.
        return self._inputs(X, None, reading), reading

    def _inputs(self, X: Any, schema: Schema | None, reading: ReadOptions) -> Inputs:
        """Without a `schema`, they are the training inputs."""
        if isinstance(X, pd.DataFrame) and not schema:  # Its columns are matched by name, and may hold categories.
            validate_data(self, X, skip_check_array=True)
        if isinstance(X, pd.DataFrame | Table) or is_data_set(X):
            return as_inputs(X, schema, reading)
        is_list = isinstance(X, list | tuple | pd.Series) or (isinstance(X, np.ndarray) and X.ndim in (1, 3, 4))
        if is_list or is_instance(X, "datasets", "Column") or isinstance(X, torch.Tensor):
            X = as_rows(X, "X")
            if (len(X) and isinstance(X[0], dict)) or item_kind(X[:100], schema):
                return as_inputs(X, schema, reading)
        require(schema or reading == ReadOptions(), "text=, image= and features= name columns, but X has none")
        if not (schema and schema.numeric != schema.columns):
            X = validate_data(self, X, reset=not schema, accept_sparse="csr", ensure_all_finite="allow-nan")
        return as_inputs(X, schema)

    def _validation(self, X: Any, y: Any, schema: Schema, reading: ReadOptions) -> Dataset:
        require(y is not None, "X_val is given, but y_val is not")
        inputs = self._inputs(X, schema, reading)
        one_hot = None if self.multilabel_ else np.reshape(y, (-1, 1)) == self.classes_
        labels = _in_order(as_labels(y if self.multilabel_ else one_hot), schema.labels)
        require(len(inputs) == len(labels), f"X_val has {len(inputs)} rows, but y_val has {len(labels)}")
        return Dataset("X_val, y_val", np.arange(len(inputs)), inputs, labels)

    def _labels(self, y: Any) -> Labels:
        if is_instance(y, "datasets", "Column"):
            y = as_labels(y) if len(y) and not np.isscalar(y[0]) else list(y)
        if not isinstance(y, list | tuple | pd.DataFrame | Labels) and not sparse.issparse(y):
            y = np.asarray(as_cell(y))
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


def _with_own_labels(X: Any, y: Any) -> tuple[Any, Any]:
    """A data set as a table, which is read only once, and its labels unless `y` is given."""
    if not is_data_set(X):
        return X, y
    table = frames.as_table(X, "input")
    if "labels" not in table.frame:
        return table, y
    labels = read_label_lists(table, "labels", Request()) if y is None else y
    return replace(table, frame=table.frame.drop(columns="labels")), labels


def _weighted(dataset: Dataset, sample_weight: Any) -> Dataset:
    if sample_weight is None:
        return dataset
    weights = np.asarray(sample_weight, float)
    require(weights.shape == (len(dataset),), f"sample_weight has shape {weights.shape}, but X has {len(dataset)} rows")
    require(np.isfinite(weights).all() and (weights >= 0).all(), "sample_weight must be finite and not negative")
    require(weights.any(), "sample_weight is zero for every row")
    kept = np.flatnonzero(weights)
    return replace(dataset[kept], weights=weights[kept] if np.ptp(weights[kept]) else None)


def _in_order(labels: Labels, names: list[str]) -> Labels:
    """Labels are matched to the model's by name, and by position only if they have no name in common."""
    lacking = labels.space.unknown_names(names)
    if labels.listed or (not lacking and len(labels.names) == len(names)):
        return labels.aligned(names)
    is_numbered = all(name.isdecimal() for name in labels.names)
    require(is_numbered or len(lacking) in (0, len(names)), f"y has no column for the labels {listing(lacking)}")
    require(len(labels.names) == len(names), f"y has {len(labels.names)} labels, but the model has {len(names)}")
    return replace(labels, names=names)


def _is_class(value: Any) -> bool:
    return np.isscalar(value) and not (isinstance(value, str) and any(mark in value for mark in ",;|"))


def _is_indicator(value: Any) -> bool:
    return not isinstance(value, str) and not abs(value) > 1
