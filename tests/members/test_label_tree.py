"""The label tree's parts, against scikit-learn and against naive versions."""

import numpy as np
import torch
from scipy import sparse
from sklearn.svm import LinearSVC

from mlx.datasets import Labels
from mlx.encoders.matrices import Matrix
from mlx.encoders.scaling import unit_rows
from mlx.members.label_tree import growing, kernels
from mlx.members.scorer import mean_of_shortlists

INPUTS = unit_rows(sparse.random_array((120, 30), density=0.2, format="csr", dtype=np.float32, rng=0))
TRUTH = (INPUTS.toarray()[:, :21] > 0.4).astype(float)


def grown(truth, leaf_size):
    labels = Labels.from_matrix([f"l{own}" for own in range(truth.shape[1])], truth)
    return growing.grow(INPUTS, labels, np.ones(120, np.float32), growing.Growth(leaf_size, 1.0, 0), 0, lambda *_: None)


def test_a_classifier_is_liblinears_on_its_known_rows():
    signs = np.int8(2 * TRUTH[None, :, 0] - 1) * np.int8(np.arange(120) % 4 > 0)
    (found,) = kernels.fit_classifiers(*growing._arrays(INPUTS), 30, signs, np.ones(120, np.float32))
    oracle = LinearSVC().fit(INPUTS.toarray()[signs[0] != 0], signs[0][signs[0] != 0])
    np.testing.assert_allclose(found, np.append(oracle.coef_, oracle.intercept_), atol=0.06)


def test_clusters_are_balanced_and_hold_like_labels():
    vectors = np.kron(np.eye(4), np.ones((5, 6)))[:19] + 0.1 * np.random.default_rng(0).random((19, 24))
    slots = growing.label_slots(unit_rows(sparse.csr_array(vectors)), 2, 0)
    assert sorted(slots.ravel()) == list(range(-1, 19))
    assert sum(np.bincount(leaf[leaf >= 0] // 5).max() for leaf in slots) >= 17


def test_a_wide_beam_gives_the_product_along_each_path():
    tree, batch, paths = grown(TRUTH, 3), Matrix(INPUTS).batch(np.arange(9)), torch.zeros(9, 1)
    for layer in tree.layers:
        every_node = torch.arange(len(layer.bias)).expand(9, -1)
        margins = layer._of_all(torch.tensor(INPUTS[:9].toarray()), every_node) + layer.bias
        paths = (paths[..., None] + torch.nn.functional.logsigmoid(2 * margins)).flatten(1)
    expected = paths[:, tree.slots.argsort()[-21:]]
    found, labels = tree(batch, 30, 99, 5, 2.0)
    torch.testing.assert_close((found, expected.gather(1, labels)), (expected.topk(5).values,) * 2)


def test_unknown_cells_are_no_negatives():
    hidden = np.where((TRUTH > 0) & (np.arange(120)[:, None] % 2 == 0), np.nan, TRUTH)
    batch, means = Matrix(INPUTS).batch(np.arange(120)), []
    for truth in (hidden, np.nan_to_num(hidden)):
        paths, labels = grown(truth, 6)(batch, 30, 99, 21, 2.0)
        means.append(paths.exp().gather(1, labels.argsort(dim=1)).numpy()[np.isnan(hidden)].mean())
    assert means[0] > 1.3 * means[1]


def test_shortlists_are_blended_by_hand():
    first, second = (
        (torch.tensor([[5.0, 3, 1]]), torch.tensor([[7, 8, 9]])),
        (torch.tensor([[9.0, 4, 0]]), torch.tensor([[2, 8, 7]])),
    )
    scores, labels = mean_of_shortlists([first, second], [0.5, 0.5])
    assert (scores.tolist(), labels.tolist()) == ([[5, 3.5, 2.5]], [[2, 8, 7]])
