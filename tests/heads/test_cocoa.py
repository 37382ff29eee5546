import numpy as np
import pytest
import torch
from torch.nn import functional as F

from mlx.encoders import Encoding
from tests.heads.helpers import WIDTH, problem, ready, total_loss


def pair_by_pair(head, encoding, truth):
    """The label, partner, log-probabilities [rows, classes] and class of each row (-1 if not known) of every pair."""
    for slot, j in np.ndindex(*head.partner.shape):
        k = head.partner[slot, j].item()
        two, one = (encoding.pooled @ head.weight[:, slot, j].T + head.bias[:, slot, j]).T
        classes = torch.tensor([2 if y == 1 else -1 if (y + z).isnan() else int(z) for y, z in truth[:, [j, k]]])
        if not ((classes == 0).any() and (classes == 1).any()):
            one, classes = one - torch.inf, (2 * truth[:, j]).nan_to_num(-1).long()
        yield j, k, torch.stack([0 * two, one, two], dim=1).log_softmax(dim=1), classes


@pytest.mark.parametrize("options", [{}, {"binary_learner": True}, {"aggregation": "frequency"}])
@pytest.mark.parametrize("labels", [1, 2, 5])
def test_score_and_loss_equal_a_loop_over_pairs(labels, options):
    encoding, truth = problem(labels, unknown=0.15)
    head = ready("cocoa", encoding, truth, balance="none", **options)
    scores, shares, losses = torch.zeros_like(truth), torch.zeros(labels), []
    for j, k, log_p, classes in pair_by_pair(head, encoding, truth):
        share = (truth[:, k] == 1).sum() + 0.5 if "aggregation" in options else 1
        scores[:, j] += share * log_p[:, 2].exp()
        shares[j] += share
        only_not_j = (classes == -1) & (truth[:, j] == 0)
        losses.append(
            F.nll_loss(log_p, classes, ignore_index=-1, reduction="sum") - log_p[only_not_j, :2].logsumexp(1).sum()
        )
    torch.testing.assert_close(head(encoding).sigmoid(), scores / shares)
    torch.testing.assert_close(total_loss(head, encoding, truth), torch.stack(losses).mean() / len(truth))


def test_weights_make_the_classes_equal_and_undersampling_does_on_average():
    encoding, truth = problem(rows=60)
    head = ready("cocoa", encoding, truth, balance="weights")
    pairs = pair_by_pair(head, encoding, truth)
    expected = torch.stack(
        [
            torch.stack([-log_p[classes == c, c].mean() for c in classes.unique()]).mean()
            for _, _, log_p, classes in pairs
        ]
    ).mean()
    torch.testing.assert_close(total_loss(head, encoding, truth), expected)
    head.balance = "undersample"
    draws = torch.stack([total_loss(head.train(), encoding, truth) for _ in range(200)])
    assert draws.std() > 0
    assert draws.mean().item() == pytest.approx(expected.item(), rel=0.02)


def test_a_partner_that_implies_the_label_falls_back_to_two_classes():
    truth = torch.tensor([[1.0, 1], [1, 0], [0, 0]])
    assert ready("cocoa", Encoding(torch.zeros(3, WIDTH)), truth).coupled.tolist() == [[0, 1]]


@pytest.mark.parametrize(("labels", "count"), [(4, 3), (11, 10), (40, 10)])
@pytest.mark.parametrize("pairing", ["random", "cooccurring"])
def test_partners_are_distinct_other_labels(labels, count, pairing):
    partners = ready("cocoa", *problem(labels, rows=6), pairing=pairing).partner.T.tolist()
    assert [len(set(drawn) - {j}) for j, drawn in enumerate(partners)] == [count] * labels


def test_partners_are_seeded_or_the_most_cooccurring():
    first, again, other = (ready("cocoa", *problem(30, seed=seed)).partner for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    encoding, truth = problem(9, rows=80)
    together = (truth.T @ truth).fill_diagonal_(-1)
    partners = ready("cocoa", encoding, truth, partners=3, pairing="cooccurring").partner
    assert torch.equal(together.gather(0, partners), together.topk(3, dim=0).values)
