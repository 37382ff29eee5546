"""The label tree's parts, against SciPy's optimiser and against naive versions."""

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.optimize import minimize

from mlx.base.label_map import LabelMap
from mlx.calibration import shortlists
from mlx.datasets import Labels
from mlx.datasets.labels.clusters import label_slots
from mlx.encoders.matrices import Matrix
from mlx.encoders.scaling import unit_rows
from mlx.members.label_tree import growing
from mlx.members.label_tree.inheriting import inherited
from mlx.members.label_tree.tree import _last_at_most

INPUTS = unit_rows(sparse.random_array((120, 30), density=0.2, format="csr", dtype=np.float32, rng=0))
TRUTH = (INPUTS.toarray()[:, :21] > 0.4).astype(float)


def grown(truth, leaf_size, passes=3):
    labels = Labels.from_matrix([f"l{own}" for own in range(truth.shape[1])], truth)
    return growing.grow(
        INPUTS, labels, np.ones(120, np.float32), growing.Growth(leaf_size, 1.0, 0, passes), 0, lambda *_: None
    )


def test_a_classifier_reaches_the_optimum_on_its_known_rows():
    truth = np.where(np.arange(120)[:, None] % 4 > np.arange(3), TRUTH[:, :3], np.nan)
    tree = grown(truth, 3, passes=40)
    (layer,), inputs = tree.layers, INPUTS.toarray().astype(float)
    found = layer(Matrix(INPUTS).batch(np.arange(120)), 30, torch.zeros(120, 1, dtype=torch.long))[:, 0]
    for margins, signs in zip(found.T, np.nan_to_num(2 * truth.T - 1)[tree.slots], strict=True):

        def objective(own, signs=signs):
            shortfall = (1 - signs * (inputs @ own[:-1] + own[-1])).clip(min=0)[signs != 0]
            return (own[:-1] @ own[:-1] + (own[-1] + 1) ** 2 / 0.03) / 2 + shortfall @ shortfall

        best = minimize(objective, np.zeros(31)).x
        np.testing.assert_allclose(margins, inputs @ best[:-1] + best[-1], atol=3e-3)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_clusters_are_balanced_and_hold_like_labels(form):
    vectors = np.kron(np.eye(4), np.ones((5, 6)))[:19] + 0.1 * np.random.default_rng(0).random((19, 24))
    slots = label_slots(Labels.from_matrix(list(map(str, range(19))), np.eye(19)), form(vectors), 2, 0)
    assert sorted(slots.ravel()) == list(range(-1, 19))
    assert sum(np.bincount(leaf[leaf >= 0] // 5).max() for leaf in slots) >= 17


def test_a_wide_beam_gives_the_product_along_each_path():
    tree, batch, paths = grown(TRUTH, 3), Matrix(INPUTS).batch(np.arange(9)), torch.zeros(9, 1)
    for layer in tree.layers:
        every_node = torch.arange(len(layer.bias)).expand(9, -1)
        margins = layer._traced(torch.tensor(INPUTS[:9].toarray()), every_node) + layer.bias
        weight = 1 if layer is tree.layers[-1] else 0.5
        paths = (paths[..., None] + weight * torch.nn.functional.logsigmoid(2 * margins)).flatten(1)
    expected = paths[:, tree.slots.argsort()[-21:]]
    torch.testing.assert_close(tree.of_every_label(batch, 30, 21, 2.0, 0.5), expected)
    found, labels = tree(batch, 30, 99, 5, 2.0, 0.5)
    torch.testing.assert_close((found, expected.gather(1, labels)), (expected.topk(5).values,) * 2)


@pytest.mark.parametrize("count", [1, 2, 16, 17, 255, 1000])
def test_the_traced_search_is_numpys(count):
    keys, wanted = np.random.default_rng(0).integers(1, 4, count).cumsum(), np.arange(3 * count + 2)
    expected = (np.searchsorted(keys, wanted, "right") - 1).clip(0)
    assert _last_at_most(torch.from_numpy(keys), torch.from_numpy(wanted)).tolist() == expected.tolist()


def test_an_inherited_tree_keeps_its_labels_scores_and_finds_a_leaf_for_each_new_one():
    saved, old = grown(TRUTH, 3), np.arange(20, 2, -1)
    wider = sparse.hstack([INPUTS, INPUTS[:, :5]], "csr")
    truth = np.hstack([TRUTH[:, old], TRUTH[:, :3], TRUTH[:, [5] * 9]])  # More of one kind than a leaf holds.
    labels, shared = (
        Labels.from_matrix(list(map(str, range(30))), truth),
        LabelMap(torch.tensor(old), torch.arange(18)),
    )
    tree = inherited(saved, 30, shared, wider, labels)
    assert sorted(tree.slots[tree.slots >= 0].tolist()) == list(range(30))
    before = saved.of_every_label(Matrix(INPUTS).batch(np.arange(120)), 30, 21, 5, 0.7)
    after = tree.of_every_label(batch := Matrix(wider).batch(np.arange(120)), 35, 30, 5, 0.7)
    torch.testing.assert_close(after[:, :18], before[:, old])

    leaf_of = tree.slots.argsort()[-30:] // tree.layers[-1].bias.shape[1]
    assert leaf_of[old.tolist().index(5)] in leaf_of[21:]
    without_clusters = tree.of_every_label(batch, 35, 30, 5, 0)[:, 18:]
    torch.testing.assert_close(without_clusters, torch.tensor(-5.0).sigmoid().log().expand(120, 12))
    sizes = np.sort(np.bincount(leaf_of, minlength=8))
    assert sizes[: tree.leaves_for(9) - 1].sum() < 9 <= sizes[: tree.leaves_for(9)].sum()


def test_unknown_cells_are_no_negatives():
    hidden = np.where((TRUTH > 0) & (np.arange(120)[:, None] % 2 == 0), np.nan, TRUTH)
    batch, means = Matrix(INPUTS).batch(np.arange(120)), []
    for truth in (hidden, np.nan_to_num(hidden)):
        paths, labels = grown(truth, 6)(batch, 30, 99, 21, 2.0, 1.0)
        means.append(paths.exp().gather(1, labels.argsort(dim=1)).numpy()[np.isnan(hidden)].mean())
    assert means[0] > 1.3 * means[1]


def test_clusters_keep_their_negatives_where_every_row_has_unknown_cells():
    truth = np.where(np.random.default_rng(0).random(TRUTH.shape) < 0.3, np.nan, TRUTH)
    _, labels = grown(truth, 6)(Matrix(INPUTS).batch(np.arange(120)), 30, 1, 1, 2.0, 1.0)
    assert np.take_along_axis(TRUTH, labels.numpy(), 1)[(truth > 0).any(axis=1)].mean() > 0.8


def test_shortlists_are_blended_by_hand():
    first, second = (
        (torch.tensor([[5.0, 3, 1]]), torch.tensor([[7, 8, 9]])),
        (torch.tensor([[9.0, 4, 0]]), torch.tensor([[2, 8, 7]])),
    )
    scores, labels = shortlists.blended([first, second])
    assert (scores.tolist(), labels.tolist()) == ([[5, 3.5, 2.5]], [[2, 8, 7]])
