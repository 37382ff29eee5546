"""MATLAB files, which hold one set or both a training and a test split."""

import logging
from pathlib import Path

import numpy as np
from scipy import sparse

from mlx.base.errors import MlxError, first_line, listing, require
from mlx.datasets.dataset import Dataset
from mlx.datasets.modalities import Inputs
from mlx.datasets.modalities.bag import EMPTY, Bags
from mlx.datasets.modalities.features import Features
from mlx.datasets.options import Request
from mlx.datasets.parsing.files import open_bytes
from mlx.datasets.parsing.label_columns import indicator_labels
from mlx.datasets.parsing.label_names import read_label_names

log = logging.getLogger(__name__)

_VARIABLES = [("data", "target"), ("features", "labels"), ("x", "y"), ("data", "labels"), ("data", "label")]
_VARIABLES += [("bags", labels) for labels in ("y", "target", "targets", "labels")]


def has_test_split(path: Path) -> bool:
    return _pair(_load(path), "test") is not None


def read(path: Path, request: Request) -> Dataset:
    variables = _load(path)
    pair = _pair(variables, "train" if request.role == "train" else "test") or _pair(variables, "")
    if pair is None and not request.labelled:
        pair = next(((name, "") for name, _ in _VARIABLES if name in variables), None)
    if pair is None:
        expected = "train_data and train_target, data and target, features and labels, X and Y, or bags and targets"
        raise MlxError(f"{path}: expected the variables {expected}; it has {listing(variables)}")
    if request.role != "train" and "test" in pair[0]:
        log.info(f"{path}: using its test split")
    source = f"{path} ({pair[0]})"
    given, labels = variables[pair[0]], None
    features: Inputs = _bags(given, source) if given.dtype == object else Features.from_matrix(given, source)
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


def _load(path: Path) -> dict[str, np.ndarray | sparse.sparray]:
    from scipy import io

    with open_bytes(path) as file:
        try:
            variables = io.loadmat(file)
        except NotImplementedError:
            raise MlxError(f"{path}: is a version 7.3 MAT file; save it again with save(..., '-v7')") from None
        except (ValueError, TypeError, IndexError, io.matlab.MatReadError) as error:
            raise MlxError(f"{path}: is not a MAT file: {first_line(error)}") from error
    # Of `Y` and `y`, a matrix goes before a cell array, which has the labels of each bag's instances.
    names = [name for name in variables if not name.startswith("__")]
    return {name.lower(): variables[name] for name in sorted(names, key=lambda name: variables[name].dtype != object)}


def _bags(cells: np.ndarray, source: str) -> Bags:
    """A cell array with a matrix [instances, features] for each bag."""
    require(cells.size and cells.size in cells.shape, f"{source}: must be one row or column of cells, a bag in each")
    bags = list(cells.ravel())
    for row, bag in enumerate(bags, start=1):
        require(bag.shape[0], f"{source}, cell {row}: {EMPTY}")
        if bag.ndim != 2 or bag.dtype.kind not in "biuf" or bag.shape[1] != bags[0].shape[1]:
            problem = f"is not a matrix of numbers with {bags[0].shape[-1]} columns, as the first is"
            raise MlxError(f"{source}, cell {row}: {problem}")
    matrix = sparse.vstack(list(map(sparse.csr_array, bags))) if any(map(sparse.issparse, bags)) else np.vstack(bags)
    return Bags(Features.from_matrix(matrix, f"{source}, all instances"), np.array([bag.shape[0] for bag in bags]))


def _pair(variables: dict[str, np.ndarray | sparse.sparray], split: str) -> tuple[str, str] | None:
    """The names of the split's features and labels."""
    forms = [f"{split}_{{}}", f"{{}}_{split}", f"{{}}{split}"]
    pairs = ((form.format(features), form.format(labels)) for form in forms for features, labels in _VARIABLES)
    return next((pair for pair in pairs if set(pair) <= set(variables)), None)
