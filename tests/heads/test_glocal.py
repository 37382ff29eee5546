import pytest
import torch

from mlx.encoders import Encoding
from mlx.losses import Targets
from tests.heads.helpers import WIDTH, problem, ready, total_loss, train

PAPER = {
    "objective": "squared",
    "laplacian": "paper",
    "bias": False,
    "rank": 3,
    "coupling": 1.0,
    "ridge": 0.125,
    "global_weight": 0.3,
    "local_weight": 0.2,
}


def paper_problem():
    encoding, truth = problem(5, rows=12, unknown=0.3)
    return ready("glocal", encoding, truth, **PAPER).double(), Encoding(encoding.pooled.double()), truth.double()


@torch.no_grad()
def formulas(head, encoding, truth):
    """The paper's objective and half-gradients, in its notation, all over the number of observed cells."""
    X, Y, J = encoding.pooled.T, (2 * truth.T - 1).nan_to_num(), (~truth.T.isnan()).double()
    U, W, Z, (q, n), k, o = head.u, head.w, head.factors(), Y.shape, 3, J.sum()
    a, bV, bU, bW, cG, cL = (
        o / (k * n),
        0.125 * o / (n * k),
        0.125 * o / (q * k),
        0.125 * o / (WIDTH * k),
        0.3 * o / (n * q),
        0.2 * o / (n * q),
    )
    V = torch.stack(
        [
            torch.linalg.solve(U.T @ J[:, i].diag() @ U + (a + bV) * torch.eye(k), U.T @ Y[:, i] + a * W.T @ X[:, i])
            for i in range(n)
        ],
        dim=1,
    )
    R = J * (U @ V - Y)
    value = (
        R.square().sum()
        + a * (V - W.T @ X).square().sum()
        + bU * U.square().sum()
        + bV * V.square().sum()
        + bW * W.square().sum()
    )
    dU, dW, dZ = R @ V.T + bU * U, a * X @ (X.T @ W - V.T) + bW * W, []
    for m, Zm in enumerate(Z):
        Xm = X[:, head.group_of_row == m]
        G, L = cG * Xm.shape[1] / n * X @ X.T + cL * Xm @ Xm.T, Zm @ Zm.T
        value += (L @ U @ W.T @ G @ W @ U.T).trace()
        dU, dW = dU + L @ U @ W.T @ G @ W, dW + G @ W @ U.T @ L @ U
        dZ.append(U @ W.T @ G @ W @ U.T @ Zm)
    return value / o, 2 * dU / o, 2 * dW / o, 2 * torch.stack(dZ) / o


def test_objective_and_gradients_equal_the_papers_formulas():
    head, encoding, truth = paper_problem()
    value, dU, dW, dZ = formulas(head, encoding, truth)
    loss, Z = total_loss(head, encoding, truth), head.factors().detach()
    along_the_sphere = (dZ - Z * (dZ * Z).sum(2, keepdim=True)) / head.z.norm(dim=2, keepdim=True)
    torch.testing.assert_close(
        [loss, *torch.autograd.grad(loss, [head.u, head.w, head.z])],
        [value, dU, dW, along_the_sphere],
        atol=1e-6,
        rtol=1e-5,
    )


def test_gradcheck():
    head, encoding, truth = paper_problem()
    # gradcheck nudges its inputs in place, and these are the head's own tensors.
    inputs = (head.u, head.w, head.z, encoding.pooled.requires_grad_())
    assert torch.autograd.gradcheck(lambda *_: total_loss(head, encoding, truth), inputs)


def test_the_logistic_latent_labels_are_at_a_minimum():
    encoding, truth = problem(6, unknown=0.3)
    head, targets = ready("glocal", encoding, truth, coupling=2.0, learns_given=False), Targets.from_dense(truth)
    mapped = encoding.pooled @ head.w
    change = head.correction(mapped, targets).requires_grad_()
    fit = torch.nn.functional.binary_cross_entropy_with_logits(
        (mapped + change) @ head.u.T + head.bias, targets.values, targets.known.float(), reduction="sum"
    )
    (gradient,) = torch.autograd.grad(fit / head.known_per_row + 2.0 * change.square().sum() / head.rank, change)
    assert gradient.abs().max() < 1e-4 < change.abs().max()


def test_the_graph_penalty_is_a_normalised_laplacian():
    head = ready("glocal", *problem(6), rank=3)
    predictions, factors = torch.randn(4, 6), head.factors()
    graph = factors[1] @ factors[1].T
    laplacian = torch.eye(6) - graph / graph.sum(0).outer(graph.sum(0)).sqrt()
    torch.testing.assert_close(
        head.roughness(predictions, factors)[1], (predictions @ laplacian * predictions).sum(1) / 6
    )
    torch.testing.assert_close(graph.diagonal(), torch.ones(6))


def twins(rows=300):
    """Labels 0, 1 are equal, and so are 2, 3; the input says nothing of them."""
    torch.manual_seed(0)
    return Encoding(torch.randn(rows, WIDTH)), (torch.rand(rows, 2) < 0.3).float().repeat_interleave(2, dim=1)


def test_the_graph_learns_the_labels_cosines():
    encoding, truth = twins()
    head = train(ready("glocal", encoding, truth, groups=1), encoding, truth, steps=150, lr=0.01)
    unit = torch.nn.functional.normalize(truth, dim=0)
    torch.testing.assert_close(head.pictures()["correlations/global"], unit.T @ unit, atol=0.05, rtol=0)


@pytest.mark.parametrize(("laplacian", "left"), [("paper", (0, 0.02)), ("graph", (0.3, 9))])
def test_only_the_papers_laplacian_switches_itself_off(laplacian, left):
    encoding, truth = problem(12, rows=80)
    head = train(ready("glocal", encoding, truth, rank=3, laplacian=laplacian), encoding, truth, steps=200)
    predictions = head(encoding) - head.bias
    assert left[0] <= head.roughness(predictions, head.factors()).mean() / predictions.square().mean() <= left[1]


@pytest.mark.parametrize(("name", "options"), [("glocal", {}), ("glocal", {"learns_given": False}), ("seq2seq", {})])
def test_completion_uses_the_known_labels(name, options):
    encoding, truth = twins()
    head = train(ready(name, encoding, truth, **options), encoding, truth)
    partial = truth.clone()
    partial[:, 1] = torch.nan
    completed = head.complete(encoding, Targets.from_dense(partial))[:, 1]
    assert completed[truth[:, 1] == 1].mean() - completed[truth[:, 1] == 0].mean() > 1
