"""MATLAB files, which hold one set or both a training and a test split."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from scipy import io, sparse

from mlx.datasets.dataset import Dataset
from mlx.datasets.files import open_bytes
from mlx.datasets.modalities.features import Features
from mlx.datasets.options import Request
from mlx.datasets.parsing.label_columns import indicator_labels
from mlx.datasets.parsing.label_lists import read_label_names
from mlx.errors import MlxError, first_line, listing, require

log = logging.getLogger(__name__)

_VARIABLES = [("data", "target"), ("features", "labels"), ("x", "y"), ("data", "labels"), ("data", "label")]


def has_test_split(path: Path) -> bool:
    return _pair(_load(path), "test") is not None


def read(path: Path, request: Request) -> Dataset:
    variables = _load(path)
    pair = _pair(variables, "train" if request.role == "train" else "test") or _pair(variables, "")
    if pair is None and not request.labelled:
        pair = next(((name, "") for name, _ in _VARIABLES if name in variables), None)
    if pair is None:
        expected = "train_data and train_target, data and target, features and labels, or X and Y"
        raise MlxError(f"{path}: expected the variables {expected}; it has {listing(variables)}")
    if request.role != "train" and "test" in pair[0]:
        log.info(f"{path}: using its test split")
    source = f"{path} ({pair[0]})"
    features, labels = Features.from_matrix(variables[pair[0]], source), None
    if request.labelled:
        targets = variables[pair[1]]
        numeric = targets.ndim == 2 and targets.dtype.kind in "biuf"
        require(numeric and len(features) in targets.shape, f"{path}: {pair[1]} is no matrix for {len(features)} rows")
        # By the field's convention `target` is labels x rows, which decides for a square matrix.
        if targets.shape[0] != len(features) or (targets.shape[1] == len(features) and "target" in pair[1]):
            targets = targets.T
        names = read_label_names(request.options) or [str(column) for column in range(targets.shape[1])]
        require(len(names) == targets.shape[1], f"{path}: has {targets.shape[1]} labels for {len(names)} names")
        labels = indicator_labels(names, sparse.csr_array(targets, dtype=np.float32), request.options, source)
    return Dataset(source, np.arange(len(features)), features, labels)


def _load(path: Path) -> dict[str, Any]:
    with open_bytes(path) as file:
        try:
            variables = io.loadmat(file)
        except NotImplementedError:
            raise MlxError(f"{path}: is a version 7.3 MAT file; save it again with save(..., '-v7')") from None
        except (ValueError, TypeError, IndexError, io.matlab.MatReadError) as error:
            raise MlxError(f"{path}: is not a MAT file: {first_line(error)}") from error
    return {name.lower(): value for name, value in variables.items() if not name.startswith("__")}


def _pair(variables: dict[str, Any], split: str) -> tuple[str, str] | None:
    """The names of the split's features and labels."""
    forms = [f"{split}_{{}}", f"{{}}_{split}", f"{{}}{split}"]
    pairs = ((form.format(features), form.format(labels)) for form in forms for features, labels in _VARIABLES)
    return next((pair for pair in pairs if set(pair) <= set(variables)), None)
