import math

import numpy as np
import pytest
import torch

from mlx.encoders import Encoding
from mlx.heads.base import LABEL_TO_LABEL_GAIN
from tests.heads.helpers import WIDTH, problem, ready, total_loss, train


def trained(name, labels=5, tokens=False, **options):
    encoding, truth = problem(labels, rows=40, tokens=tokens)
    return (
        train(ready(name, encoding, truth, **options), encoding, truth, steps=10).requires_grad_(False),
        encoding,
        truth,
    )


@pytest.mark.parametrize("chains", [1, 3])
def test_chain_equals_a_loop_over_links(chains):
    head, encoding, truth = trained("chain", chains=chains)

    def run(passed_on):
        logits = torch.zeros(chains, 40, 5)
        for chain, order in enumerate(head.place.argsort(dim=1).tolist()):
            for step, j in enumerate(order):
                earlier = sum(
                    (passed_on(logits[chain, :, k], k) - head.priors[k]) * head.links[chain, k, j] for k in order[:step]
                )
                logits[chain, :, j] = (
                    encoding.pooled @ head.weight[chain, :, j] + head.bias[j] + LABEL_TO_LABEL_GAIN * earlier
                )
        return logits

    torch.testing.assert_close(head(encoding), run(lambda z, k: z.sigmoid()).mean(dim=0))
    assert torch.equal(head.decode(encoding), (run(lambda z, k: (z > 0).float()) > 0).sum(dim=0) > chains / 2)
    forced = torch.nn.functional.binary_cross_entropy_with_logits(
        run(lambda z, k: truth[:, k]), truth.expand(chains, -1, -1)
    )
    torch.testing.assert_close(total_loss(head, encoding, truth), forced)


def test_powerset_is_a_softmax_over_the_seen_sets():
    head, encoding, truth = trained("powerset")
    sets, probabilities = head.sets[0], (encoding.pooled @ head.weight[0] + head.bias[0]).softmax(dim=1)
    assert sorted(sets.tolist()) == truth.unique(dim=0).tolist()
    torch.testing.assert_close(head(encoding).sigmoid(), probabilities @ sets)
    assert torch.equal(head.decode(encoding), sets[probabilities.argmax(dim=1)] > 0)
    truth[:, 0] = torch.nan
    fitting = (sets[None, :, 1:] == truth[:, None, 1:]).all(dim=2)
    torch.testing.assert_close(
        total_loss(head, encoding, truth), -(probabilities * fitting).sum(dim=1).log().mean() / 5
    )


@pytest.mark.parametrize("subsets", [None, 1])
def test_rakel_covers_every_label_and_votes(subsets):
    head, encoding, _ = trained("powerset", labels=7, size=3, subsets=subsets)
    assert len(head.members) == (3 if subsets else 14)
    assert all(len(set(subset)) == 3 for subset in head.members.tolist())
    votes = [[] for _ in range(7)]
    for members, sets, log_p in zip(head.members, head.sets, head.log_probabilities(encoding), strict=True):
        for j, vote in zip(members, sets[log_p.argmax(dim=1)].T, strict=True):
            votes[j].append(vote)
    majorities = [torch.stack(of_label).mean(dim=0) > 0.5 for of_label in votes]
    assert torch.equal(head.decode(encoding), torch.stack(majorities, dim=1))


def test_crf_equals_its_energy():
    head, encoding, truth = trained("crf")
    sets, unary = truth.unique(dim=0), encoding.pooled @ head.weight.T + head.bias
    pairs = [sum(head.pairs[j, k] * y[j] * y[k] for k in range(5) for j in range(k)) for y in sets]
    probabilities = (unary @ sets.T + LABEL_TO_LABEL_GAIN * torch.stack(pairs)).softmax(dim=1)
    torch.testing.assert_close(head(encoding).sigmoid(), probabilities @ sets)


def test_mlknn_equals_the_papers_algorithm():
    (encoding, truth), new, k = problem(3, rows=40), problem(3, rows=9, seed=1)[0], 4
    X, Y = encoding.pooled.numpy(), truth.numpy().astype(int)

    def neighbours(x, skip=0):
        return np.argsort(np.linalg.norm(X - x, axis=1))[skip : skip + k]

    expected = np.zeros((9, 3))
    for j in range(3):
        prior, counts = (1 + Y[:, j].sum()) / (2 + 40), np.zeros((2, k + 1))
        for x, y in zip(X, Y[:, j], strict=True):
            counts[y, Y[neighbours(x, skip=1), j].sum()] += 1
        likelihood = (1 + counts) / (k + 1 + counts.sum(axis=1, keepdims=True))
        for row, x in enumerate(new.pooled.numpy()):
            no, yes = likelihood[:, Y[neighbours(x), j].sum()]
            expected[row, j] = math.log(prior * yes / ((1 - prior) * no))
    np.testing.assert_allclose(ready("mlknn", encoding, truth, k=k)(new), expected, atol=1e-5)


def test_query_attention_by_hand_and_grouped():
    head, encoding, _ = trained("query", labels=7, tokens=True, queries=3, hidden=8, attention_heads=2)
    assert head.readout.shape == (3, 8, 3)
    for tokens, mask, found in zip(encoding.tokens, encoding.mask, head.attend(encoding), strict=True):
        keys, values = head.keys_and_values(head.embed(tokens[mask]).relu()).chunk(2, dim=1)
        halves = [
            (head.queries[:, part] @ keys[:, part].T / 2).softmax(dim=1) @ values[:, part]
            for part in (slice(4), slice(4, 8))
        ]
        torch.testing.assert_close(found, torch.cat(halves, dim=1))


def test_a_sparse_label_vector_is_recovered_from_its_short_code():
    torch.manual_seed(0)
    truth = torch.zeros(30, 100).scatter_(1, torch.randint(100, (30, 2)), 1)
    head = ready("compressed", Encoding(torch.zeros(30, WIDTH)), truth, code=30)
    torch.testing.assert_close(head.recover(truth @ head.projection, steps=1000), truth, atol=0.01, rtol=0)
