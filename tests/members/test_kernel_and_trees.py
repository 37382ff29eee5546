import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.tree import ExtraTreeRegressor

from mlx.datasets import Dataset, Labels, as_inputs
from mlx.members.similarity import ridge
from tests import samples
from tests.samples import fit


@pytest.mark.parametrize("method", ["exact", "nystrom"])
def test_each_folds_ridge_is_scikit_learns_without_that_fold(method):
    random = np.random.default_rng(0)
    points, targets, weights = random.normal(size=(50, 4)), random.normal(size=(50, 2)), random.uniform(0.5, 2, 50)
    fold_of_row, kernel = np.arange(50) % 4 - 1, rbf_kernel(points)
    own, y, w = (torch.tensor(part).float() for part in (kernel, targets, weights))
    rows = {fold: torch.from_numpy(np.flatnonzero(fold_of_row == fold)) for fold in range(-1, 3)}
    if method == "exact":
        found = ridge.exact(own, y, 0.3 / w, [rows[fold] for fold in range(3)])
    else:
        root = w.sqrt()[:, None]
        found = ridge.nystrom(own, [(fold, (root * own)[r], (root * y)[r]) for fold, r in rows.items()], 0.3, 3)
    for fold in range(3):
        kept = fold_of_row != fold
        expected = KernelRidge(0.3, kernel="rbf").fit(points[kept], targets[kept], weights[kept]).predict(points)
        np.testing.assert_allclose(kernel @ found[fold].numpy(), expected, atol=2e-3)


@pytest.mark.parametrize("member", ["kernel", {"_target_": "kernel", "exact_rows": 60}, "neighbours", "trees"])
@pytest.mark.parametrize("folds", [1, 3])
def test_they_learn_what_no_line_can_and_do_not_take_unknown_for_no(member, folds):
    random = np.random.default_rng(0)
    points = random.normal(size=(500, 2))
    truth = np.tile((points.prod(axis=1) > 0)[:, None], 3).astype(float)
    truth[(truth[:, 2] > 0) & (points[:, 0] > 0.3), 2] = np.nan  # Taken for no, these would look like negatives.
    data = Dataset("xor", np.arange(500), as_inputs(points), Labels.from_matrix(samples.NAMES, truth))
    model = fit(data, folds=folds, members=[member]).model
    hidden, negative, positive = model.predict_proba(np.array([[1.2, 1], [-1, 1], [-1, -1]]))
    assert positive[0] > 0.8 and negative[0] < 0.2 and hidden[2] > negative[2] + 0.05


@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_arrays_give_what_scikit_learns_trees_do(is_sparse, monkeypatch):
    grown, original = [], ExtraTreeRegressor.fit
    monkeypatch.setattr(ExtraTreeRegressor, "fit", lambda *given: grown.append(original(*given)) or grown[-1])
    data = samples.dataset()
    if is_sparse:
        data = Dataset("wide", data.ids, as_inputs(sparse.random_array((120, 80), density=0.1, rng=0)), data.labels)
    model = fit(data, folds=2, members=[{"_target_": "trees", "trees": 6, "depth": 5}]).model
    rows = sparse.csr_array(model.encoder.prepare(data.inputs).matrix).toarray()
    shares = np.mean([tree.predict(rows) for tree in grown], axis=0) + data.labels.priors()
    expected = np.log((shares + 0.01) / (1.01 - shares))
    assert len(grown) == 6
    np.testing.assert_allclose(next(model.raw_chunks(data.inputs)).values, expected, atol=0.02)
