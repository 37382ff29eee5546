"""What every head in configs/head must do."""

import pytest
import torch

from mlx.base.components import Component, builtin
from mlx.encoders import Encoding
from mlx.metrics import mean_average_precision
from tests.heads.helpers import WIDTH, problem, ready, total_loss, train

every_head = pytest.mark.parametrize("name", builtin("head"))


@every_head
@pytest.mark.parametrize("labels", [1, 2, 13])
@pytest.mark.parametrize("tokens", [False, True])
def test_one_finite_score_a_label_and_a_gradient_for_the_encoder(name, labels, tokens):
    encoding, truth = problem(labels, unknown=0.2, tokens=tokens)
    truth[0], truth[1], truth[2] = 0, 1, torch.nan
    head = ready(name, encoding, truth)
    scores = head(encoding)
    assert (scores.shape, scores.dtype, bool(scores.isfinite().all())) == (truth.shape, torch.float32, True)
    inputs = [part.requires_grad_() for part in encoding[:2] if part is not None]
    total_loss(head.train(), encoding, truth).backward()
    gradients = [tensor.grad for tensor in [*inputs, *head.parameters()] if tensor.grad is not None]
    assert all(gradient.isfinite().all() for gradient in gradients)
    assert any(part.grad is not None and part.grad.any() for part in inputs)


@every_head
def test_learns_with_unknown_cells(name):
    encoding, truth = problem(rows=60, unknown=0.2, tokens=True)
    assert mean_average_precision(truth, train(ready(name, encoding, truth), encoding, truth)(encoding)) > 0.8


@every_head
def test_the_loss_is_a_mean_over_rows(name):
    encoding, truth = problem(unknown=0.2, tokens=True)
    head = ready(name, encoding, truth)
    parts = [len(rows) / 24 * total_loss(head, encoding, truth, rows) for rows in torch.arange(24).split([5, 19])]
    assert sum(parts).item() == pytest.approx(total_loss(head, encoding, truth).item(), rel=1e-4)


@every_head
def test_unknown_is_not_negative(name):
    encoding, truth = problem(unknown=0.3)
    head = ready(name, encoding, truth)
    assert total_loss(head, encoding, truth).item() != pytest.approx(
        total_loss(head, encoding, truth.nan_to_num()).item()
    )


@every_head
def test_scores_ignore_padding_and_other_rows(name):
    encoding, truth = problem(tokens=True)
    head = train(ready(name, encoding, truth), encoding, truth, steps=3)
    pooled, tokens, mask = (part[3:9] for part in encoding)
    torch.testing.assert_close(
        head(Encoding(pooled, tokens + 50 * ~mask[..., None], mask)), head(encoding)[3:9], atol=1e-4, rtol=1e-4
    )


@every_head
def test_the_state_dict_holds_all_that_was_learned(name):
    encoding, truth = problem(labels=13, tokens=True)
    head = train(ready(name, encoding, truth), encoding, truth, steps=3)
    other = Component.of("head", name).build(WIDTH, 13).eval()
    other.load_state_dict(head.state_dict())
    assert torch.equal(other(encoding), head(encoding))


@pytest.mark.parametrize("name", ["linear", "per_label"])
def test_biases_start_at_the_priors_of_known_cells(name):
    truth = torch.tensor([[1, 0], [1, 0], [0, 0], [torch.nan, 0]])
    encoding = Encoding(torch.zeros(4, WIDTH))
    assert ready(name, encoding, truth)(encoding)[0].sigmoid().tolist() == pytest.approx([2.5 / 4, 0.5 / 5])


def test_per_label_equals_a_loop_over_labels():
    encoding, truth = problem()
    head = train(ready("per_label", encoding, truth), encoding, truth, steps=2)
    for j, scores in enumerate(head(encoding).T):
        hidden = torch.nn.functional.gelu(encoding.pooled @ head.hidden_weight[j].T + head.hidden_bias[j])
        torch.testing.assert_close(scores, hidden @ head.weight[j] + head.bias[j])


@pytest.mark.parametrize("sharpness", [0.5, 3.0])
def test_instance_equals_its_formula(sharpness):
    encoding, truth = problem(tokens=True)
    head = train(ready("instance", encoding, truth, sharpness=sharpness), encoding, truth, steps=10)
    for scores, (pooled, tokens, mask) in zip(head(encoding), zip(*encoding, strict=True), strict=True):
        pooling = (sharpness * tokens[mask] @ head.instance_weight.T).exp().mean(dim=0).log() / sharpness
        torch.testing.assert_close(scores, head.weight @ pooled + head.bias + pooling)


def test_with_bags_a_repeated_instance_is_a_further_chance():
    encoding, truth = problem(tokens=True)
    head = train(ready("instance", encoding, truth), encoding, truth, steps=3)
    doubled = Encoding(encoding.pooled, encoding.tokens.repeat(1, 2, 1), encoding.mask.repeat(1, 2))
    torch.testing.assert_close(head(doubled), head(encoding))
    head.setup_instances(torch.tensor([2, 8]).numpy())
    torch.testing.assert_close(head(doubled), head(encoding) + torch.tensor(2.0).log())


def test_instance_finds_the_one_token_that_shows_a_label():
    torch.manual_seed(0)
    tokens, truth = torch.randn(200, 40, WIDTH), (torch.arange(200)[:, None] % 2).float()
    tokens[1::2, 7, 0] += 6
    encoding = Encoding(tokens.mean(dim=1), tokens, torch.ones(200, 40, dtype=torch.bool))
    linear, instance = (train(ready(name, encoding, truth), encoding, truth) for name in ("linear", "instance"))
    assert (
        mean_average_precision(truth, linear(encoding))
        < 0.85
        < 0.97
        < mean_average_precision(truth, instance(encoding))
    )
    assert (instance.instance_scores(tokens[1::2]).argmax(dim=1) == 7).float().mean() > 0.95
