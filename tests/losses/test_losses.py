import math

import numpy as np
import pytest
import torch
from torchvision.ops import sigmoid_focal_loss

from mlx.base.components import Component, builtin
from mlx.datasets import Labels
from mlx.losses import Targets
from mlx.losses.bce import Bce
from mlx.losses.focal import Asl, Focal

TRUTH = torch.tensor([[1, 0, 0, 1], [0, 1, math.nan, 0], [0, 0, 0, 0], [math.nan] * 4, [1, 1, 1, 1]])
LOGITS = torch.randn(5, 4, generator=torch.Generator().manual_seed(0))


def ready(loss):
    loss.setup(Labels.from_matrix(list("abcd"), TRUTH.numpy()))
    return loss


@pytest.fixture(params=builtin("loss"))
def loss(request):
    return ready(Component.of("loss", request.param).build())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("sign", [1, -1])
def test_finite_at_extreme_logits(loss, dtype, sign):
    logits = (sign * 100 * LOGITS.sign()).to(dtype).requires_grad_()
    value = loss(logits, Targets.from_dense(TRUTH))
    value.backward()
    assert value.isfinite()
    assert logits.grad.isfinite().all()


def test_unknown_cells_count_for_nothing(loss):
    logits, targets = LOGITS.clone().requires_grad_(), Targets.from_dense(TRUTH)
    value = loss(logits, targets)
    value.backward()
    assert (logits.grad[TRUTH.isnan()] == 0).all()
    assert logits.grad[0].any()
    assert loss(LOGITS + 9 * TRUTH.isnan(), targets).item() == pytest.approx(value.item())


def test_right_is_cheaper_than_wrong(loss):
    right, targets = 3 * (2 * TRUTH.nan_to_num() - 1), Targets.from_dense(TRUTH)
    assert loss(right, targets) < loss(-right, targets)


@pytest.mark.parametrize(("pos_weight", "weight"), [(None, 1), (3, 3), ("balanced", 0.5), ("sqrt", 0.5**0.5)])
def test_bce_by_hand(pos_weight, weight):
    loss = Bce(pos_weight)
    loss.setup(Labels.from_matrix(["a"], np.array([[1], [1], [0], [np.nan]])))
    logits, truth = torch.full((4, 1), math.log(4)), torch.tensor([[1], [0], [0.5], [math.nan]])
    expected = -1.5 * (weight * math.log(0.8) + math.log(0.2)) / 4
    assert loss(logits, Targets.from_dense(truth)).item() == pytest.approx(expected)
    assert [cost.item() for cost in loss.costs(logits[:1])] == pytest.approx([-weight * math.log(0.8), -math.log(0.2)])


@pytest.mark.parametrize(("gamma", "alpha"), [(2, None), (0.5, 0.25)])
def test_focal_equals_torchvision(gamma, alpha):
    truth = TRUTH.nan_to_num()
    expected = sigmoid_focal_loss(LOGITS, truth, alpha or -1, gamma, "mean")
    assert Focal(gamma, alpha)(LOGITS, Targets.from_dense(truth)).item() == pytest.approx(expected.item())


def test_asl_by_hand():
    logits, truth = torch.tensor([[0.8, 0.8, 0.03]]).logit(), torch.tensor([[1.0, 0, 0]])
    expected = -(0.2 * math.log(0.8) + 0.75**4 * math.log(0.25) + 0) / 3
    assert Asl(gamma_positive=1)(logits, Targets.from_dense(truth)).item() == pytest.approx(expected, rel=1e-5)
