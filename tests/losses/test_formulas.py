"""Each loss against its formula, written out for one small batch."""

from math import exp, log, nan

import numpy as np
import pytest
import torch
from scipy.spatial import distance
from scipy.stats import entropy

from mlx import MlxError
from mlx.base.components import Component
from mlx.datasets import Labels
from mlx.evaluation import evaluate
from mlx.losses import Targets
from mlx.members.neural.batches import epoch_order
from mlx.metrics.distributions import distribution_metrics
from tests import samples
from tests.samples import fit

Y = [[1, 0, 0], [1, 1, 0], [0, nan, 0], [0, 1, nan]]
Z = [[0.5, -1, 1.5], [2, -0.5, 0.25], [1, 3, -2], [-1, 0.75, 4]]
CELLS = [(i, j, Y[i][j], Z[i][j]) for i in range(4) for j in range(3) if Y[i][j] in (0, 1)]


def sides(truth, scores):
    return [
        ([z for y, z in zip(ys, zs, strict=True) if y == 1], [z for y, z in zip(ys, zs, strict=True) if y == 0])
        for ys, zs in zip(truth, scores, strict=True)
    ]


ROWS, COLUMNS = sides(Y, Z), sides(np.transpose(Y), np.transpose(Z))


def sigmoid(z):
    return 1 / (1 + exp(-z))


def softplus(z):
    return log(1 + exp(z))


def focal(z):
    return (1 - sigmoid(z)) ** 2 * softplus(-z)


def two_way(lines):
    return np.mean([log(1 + sum(map(exp, N)) * sum(exp(-p / 4) for p in P) ** 4) for P, N in lines if P])


def balanced(i, j, y, z):
    counts, known = [2, 2, 1], [4, 3, 3]
    in_row = sum(1 / counts[k] for k in range(3) if Y[i][k] == 1)
    weight = 0.1 + (sigmoid(10 * (1 / counts[j] / in_row - 0.2)) if in_row else 1)
    u = z - 0.025 * log(known[j] / counts[j] - 1)
    return 2 * weight * (focal(u) if y else focal(-2 * u) / 2)


EXPECTED = {
    "rank_hinge": sum(np.mean([max(0, 1 - p + n) for p in P for n in N]) for P, N in ROWS if P) / 4,
    "calibrated_rank": sum(softplus(n - p) for P, N in ROWS for p in [*P, 0] for n in [*N, 0] if p or n) / 12,
    "zlpr": sum(log(1 + sum(map(exp, N))) + log(1 + sum(exp(-p) for p in P)) for P, N in ROWS) / 4,
    "two_way": two_way(ROWS) + two_way(COLUMNS),
    "soft_f1": 1 - np.mean([2 * sum(map(sigmoid, P)) / (sum(map(sigmoid, P + N)) + len(P)) for P, N in COLUMNS]),
    "distribution_balanced": sum(balanced(*cell) for cell in CELLS) / 12,
    "hill": sum(focal(z - 1) if y else (1.5 - sigmoid(z)) * sigmoid(z) ** 2 for _, _, y, z in CELLS) / 12,
    "splc": sum(focal(z - 1) if y else focal(-z) for _, _, y, z in CELLS) / 12,
}


def value(name, epoch=0, truth=Y):
    loss = Component.of("loss", name).build()
    loss.setup(Labels.from_matrix(list("abc"), np.array(truth)))
    loss.epoch = epoch
    return loss(torch.tensor(Z), Targets.from_dense(torch.tensor(truth))).item()


@pytest.mark.parametrize("name", EXPECTED)
def test_formula(name):
    assert value(name) == pytest.approx(EXPECTED[name], rel=1e-5)


def test_splc_corrects_from_the_second_epoch():
    expected = sum(focal(z - 1) if y else focal(z if sigmoid(z) > 0.6 else -z) for _, _, y, z in CELLS) / 12
    assert value("splc", epoch=1) == pytest.approx(expected, rel=1e-5)


def test_kl_and_the_distribution_metrics_equal_scipy():
    truth, predicted = (
        np.float32([[0.2, 0.3, 0.5], [1, 0, 0], [0.1, 0.1, 0.8], [0.5, 0.5, 0]]),
        torch.tensor(Z).softmax(dim=1).numpy(),
    )
    assert value("kl", truth=truth) == pytest.approx(entropy(truth, predicted, axis=1).mean(), rel=1e-5)
    oracles = {
        "kl": entropy,
        "chebyshev": distance.chebyshev,
        "canberra": distance.canberra,
        "clark": lambda a, b: distance.euclidean(a / (a + b), b / (a + b)),
        "cosine": lambda a, b: 1 - distance.cosine(a, b),
        "intersection": lambda a, b: 1 - distance.cityblock(a, b) / 2,
    }
    expected = {name: np.mean(list(map(oracle, truth, predicted))) for name, oracle in oracles.items()}
    assert distribution_metrics(truth, predicted) == pytest.approx(expected, rel=1e-5)


def test_a_model_of_distributions_predicts_them():
    data = samples.distributions()
    fitted = fit(data, loss="kl", epochs=30, folds=2)
    np.testing.assert_allclose(fitted.model.predict_proba(data.inputs).sum(axis=1), 1, atol=1e-5)
    assert evaluate(fitted.model, fitted.held_out).metrics["kl"] < 0.02
    with pytest.raises(MlxError, match="sum to 1"):
        fit(samples.dataset(), loss="kl")


@pytest.mark.parametrize(("power", "share"), [(0, 0.1), (0.5, 0.25), (1, 0.5)])
def test_resampling_favours_the_rare_label(power, share):
    labels = Labels.from_matrix(["common", "rare"], np.repeat(np.eye(2), [9000, 1000], axis=0))
    assert (epoch_order(labels, power, np.random.default_rng(0)) >= 9000).mean() == pytest.approx(share, abs=0.015)
