"""The tree head against loops over its nodes, and its sparse updates against torch's own."""

import copy
import math

import pytest
import torch
from torch.nn import functional as F

from mlx.base.components import Component
from mlx.members.neural.network import Network
from mlx.members.neural.sparse_updates import use_sparse_updates
from mlx.metrics import mean_average_precision
from tests.heads.helpers import WIDTH, problem, ready, total_loss, train


@pytest.fixture
def deep(monkeypatch):
    """A head of three levels, with 2, 4 and 3 children, for 21 labels."""
    monkeypatch.setattr("mlx.heads.tree._MOST_ROOT_HALVINGS", 1)
    monkeypatch.setattr("mlx.heads.tree._HALVINGS_A_LEVEL", 2)
    encoding, truth = problem(21, unknown=0.15)
    truth[torch.rand(truth.shape) < 0.6] = 0
    truth[0], truth[1, :5] = 0, 0.4
    head = train(ready("tree", encoding, truth, leaf_size=3, beam=2), encoding, truth, steps=5)
    assert [level.arity for level in head.levels] == [2, 4, 3]
    return head, encoding, truth


def logits(level, node, vector):
    return level.weight[node].view(level.arity, WIDTH) @ vector + level.bias[node]


def test_the_loss_covers_the_true_and_the_best_clusters_once_each(deep):
    head, encoding, truth = deep
    expected = 0
    for vector, row in zip(encoding.pooled, truth, strict=True):
        best = {0: 0.0}
        for level in head.levels:
            slots = head.slots.view(len(level.bias), level.arity, -1)
            cells = torch.where(slots >= 0, row[slots], 0)
            for node in {*best, *(cells > 0).flatten(1).any(dim=1).nonzero()[:, 0].tolist()}:
                for logit, below, labels in zip(logits(level, node, vector), cells[node], slots[node], strict=True):
                    is_positive = (below > 0).any()
                    target = below[0].nan_to_num() if len(below) == 1 else is_positive.float()
                    weight = 1 if is_positive else (labels >= 0).any() * (1 - below.isnan().float().mean())
                    expected += weight * F.binary_cross_entropy_with_logits(logit, target)
            paths = {
                node * level.arity + child: path + F.logsigmoid(logit).item()
                for node, path in best.items()
                for child, logit in enumerate(logits(level, node, vector))
            }
            best = dict(sorted(paths.items(), key=lambda pair: -pair[1])[:2])
    assert total_loss(head, encoding, truth).item() == pytest.approx(expected.item() / truth.numel(), rel=1e-5)


def test_a_labels_probability_is_the_product_along_its_path(deep):
    head, encoding, _ = deep
    for label, slot in enumerate(head.slot_of_label.tolist()):
        places = [(0, slot // 12), divmod(slot // 3, 4), divmod(slot, 3)]
        pairs = zip(head.levels, places, strict=True)
        product = math.prod(logits(level, node, encoding.pooled[2])[child].sigmoid() for level, (node, child) in pairs)
        assert head(encoding)[2, label].sigmoid().item() == pytest.approx(product.item(), abs=2e-4)


def test_a_search_gives_its_labels_own_scores_and_with_a_wide_beam_the_highest(deep):
    head, encoding, _ = deep
    for size in (3, 9, 21):
        scores, labels = head.highest(encoding, size)
        torch.testing.assert_close(scores, head(encoding).gather(1, labels))
        assert all(len(set(row)) == size for row in labels.tolist())
    head.beam = 8
    assert torch.equal(head.highest(encoding, 5)[1], head(encoding).topk(5).indices)


def test_it_learns_through_its_clusters():
    encoding, truth = problem(30, rows=200)
    head = train(ready("tree", encoding, truth, leaf_size=4, beam=2), encoding, truth, lr=0.1)
    assert mean_average_precision(truth, head(encoding)) > 0.9


def test_a_rows_work_grows_far_more_slowly_than_the_labels():
    with torch.device("meta"):
        small, large = (Component.of("head", "tree").build(128, labels).floats_per_row for labels in (10**4, 10**6))
    assert large < 4 * small


def test_sparse_gradients_are_the_dense_ones(deep):
    head, encoding, truth = deep
    inputs = [encoding.pooled.requires_grad_(), *head.parameters()]
    expected = torch.autograd.grad(total_loss(head, encoding, truth), inputs)
    head.use_sparse_gradients()
    found = torch.autograd.grad(total_loss(head, encoding, truth), inputs)
    assert sum(gradient.is_sparse for gradient in found) == 4
    torch.testing.assert_close([gradient.to_dense() for gradient in found], list(expected), atol=1e-8, rtol=1e-4)


def test_sparse_updates_are_those_of_sparse_adam(deep):
    head, encoding, truth = deep
    other, before = copy.deepcopy(head), head.levels[-1].weight.clone()
    ours = torch.optim.AdamW(head.levels[1:].parameters(), 0.05, weight_decay=0)
    use_sparse_updates(Network([], [head]), ours)
    for trained, optimiser in [(head, ours), (other, torch.optim.SparseAdam(other.use_sparse_gradients(), 0.05))]:
        for row in (0, 3, 0):
            trained.zero_grad()
            total_loss(trained, encoding, truth, torch.tensor([row])).backward()
            optimiser.step()
    torch.testing.assert_close(head.state_dict(), other.state_dict())
    assert 0 < (head.levels[-1].weight != before).any(dim=1).sum() < 8


def test_a_step_that_is_not_finite_leaves_the_tables_alone(deep):
    head, encoding, truth = deep
    adamw, before = torch.optim.AdamW(head.parameters(), fused=True), copy.deepcopy(head.state_dict())
    use_sparse_updates(Network([], [head]), adamw)
    (total_loss(head, encoding, truth) * torch.nan).backward()
    adamw.found_inf = torch.ones(())
    adamw.step()
    torch.testing.assert_close(head.state_dict(), before)
