"""Other tools on the same splits. Each returns scores and decisions for the test rows, both [rows, labels]."""

import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
from common import ROOT
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import StandardScaler, normalize

from mlx.datasets import Splits, Texts

PEER_PYTHON = ROOT / ".venv-peers" / "bin" / "python"
Result = tuple[np.ndarray, np.ndarray]


def matrices(splits: Splits, unit_rows: bool = False) -> list[np.ndarray | sparse.csr_matrix]:
    """Training and test features: sparse ones as they are, or with rows of length 1; dense ones standardised."""
    parts = [dataset.inputs for dataset in (splits.train, splits.test) if dataset]
    numbers = [sparse.csr_matrix(part.numbers, dtype=float) for part in parts]
    if numbers[0].nnz < 0.25 * np.prod(numbers[0].shape):
        return [normalize(matrix) if unit_rows else matrix for matrix in numbers]
    seen = [(name, value) for name, values in parts[0].categories.items() for value in sorted(set(values))]
    dense = [
        np.column_stack([matrix.toarray(), *(part.categories[name] == value for name, value in seen)])
        for matrix, part in zip(numbers, parts, strict=True)
    ]
    return list(map(StandardScaler().fit(dense[0]).transform, dense))


def logistic(splits: Splits, seed: int) -> Result:
    X, new = matrices(splits)
    with warnings.catch_warnings(action="ignore"):
        model = OneVsRestClassifier(LogisticRegression(max_iter=1000)).fit(X, splits.train.truth.dense().astype(int))
    scores = model.predict_proba(new)
    return scores, scores >= 0.5


def best_f1_cut(truth: np.ndarray, scores: np.ndarray) -> float:
    if not truth.any():
        return np.inf
    precision, recall, cuts = precision_recall_curve(truth, scores)
    return cuts[np.argmax((precision * recall / np.maximum(precision + recall, 1e-12))[:-1])]


def extra_trees(splits: Splits, seed: int) -> Result:
    """200 trees, with F1 cuts from out-of-bag scores."""
    (X, new), Y = matrices(splits), splits.train.truth.dense()
    model = ExtraTreesRegressor(200, max_features="sqrt", bootstrap=True, oob_score=True, random_state=seed).fit(X, Y)
    scores = model.predict(new)
    cuts = np.array(list(map(best_f1_cut, Y.T, model.oob_prediction_.T)))
    return scores, scores >= np.where(cuts > 0, cuts, 0.5)  # A cut at 0 would put a rare label on every row.


def libmultilabel_command(splits: Splits, seed: int, folder: Path) -> list[str]:
    """Write the peer's input files, and return the command that leaves its scores in folder/scores.npy."""
    if not PEER_PYTHON.exists():
        raise SystemExit("LibMultiLabel needs an environment of its own: run `make peers`")
    datasets = [dataset for dataset in (splits.train, splits.test) if dataset]
    is_text = isinstance(splits.train.inputs, Texts)
    paths = [folder / f"{split}.{'txt' if is_text else 'svm'}" for split in ("train", "test")]
    for index, (path, dataset) in enumerate(zip(paths, datasets, strict=True)):
        truth = dataset.truth.dense()
        if is_text:
            rows = zip(truth, dataset.inputs.items, strict=True)
            lines = (f"{' '.join(map(str, np.flatnonzero(row)))}\t{' '.join(text.split())}\n" for row, text in rows)
            path.write_text("".join(lines), encoding="utf-8")
        else:
            dump_svmlight_file(matrices(splits, unit_rows=True)[index], truth, str(path), multilabel=True)
    script, labels = Path(__file__).with_name("run_libmultilabel.py"), len(splits.train.truth.names)
    return list(map(str, [PEER_PYTHON, script, *paths, folder / "scores.npy", seed, labels]))


def libmultilabel(splits: Splits, seed: int) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(libmultilabel_command(splits, seed, Path(folder)), check=True, capture_output=True)
        scores = np.load(Path(folder, "scores.npy"))
    return scores, scores > 0
