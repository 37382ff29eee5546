import itertools
import math

import pytest
import torch

from mlx.encoders import Encoding
from mlx.losses import Targets
from tests.heads.helpers import WIDTH, problem, ready, train

VARIANTS = pytest.mark.parametrize(
    "options", [{}, {"order": "free"}, {"global_embedding": True}, {"order": "free", "global_embedding": True}], ids=str
)


def unsure(**options):
    encoding, truth = problem(4, rows=8, tokens=True)
    truth[0] = 1
    head = ready("seq2seq", encoding, truth, **options)
    torch.nn.init.normal_(head.output.weight, std=0.5)
    return head, encoding, truth


@torch.no_grad()
def steps(head, encoding, sequence):
    """The log-probabilities [rows, labels + 1] after each prefix of a sequence of the decoder's positions."""
    rows = len(encoding.pooled)
    state, last, emitted = head.start(encoding), torch.full((rows, 1), 4), torch.zeros(rows, 1, 4, dtype=torch.bool)
    for label in [*sequence, 4]:
        log_next, state = head.step(encoding, head._base(encoding), state, last, emitted)
        yield label, log_next[:, 0]
        last, emitted = torch.full((rows, 1), label), emitted | (torch.arange(4) == label)


def enumerated(head, encoding):
    """Every sequence as a set [sequences, labels], and its log-probability [rows, sequences]."""
    arrange = itertools.combinations if head.ordered else itertools.permutations
    sequences = [sequence for size in range(5) for sequence in arrange(range(4), size)]
    log_p = torch.stack(
        [sum(log_next[:, label] for label, log_next in steps(head, encoding, s)) for s in sequences], dim=1
    )
    return torch.tensor([[j in head.by_frequency[list(s)] for j in range(4)] for s in sequences]), log_p


@VARIANTS
def test_a_wide_beam_equals_exhaustive_enumeration(options):
    head, encoding, _ = unsure(beams=24, **options)
    sets, log_p = enumerated(head, encoding)
    torch.testing.assert_close(log_p.exp().sum(dim=1), torch.ones(8))
    orders = 0 if head.ordered else torch.tensor([math.lgamma(size + 1) for size in sets.sum(dim=1)])
    found = head.search(encoding)
    assert torch.equal(found.sets, sets[(log_p + orders).argmax(dim=1)])
    torch.testing.assert_close(found.marginals, log_p.exp() @ sets.float(), atol=2e-3, rtol=0)


@VARIANTS
def test_one_beam_is_greedy(options):
    head, encoding, _ = unsure(beams=1, **options)
    for row, decoded in enumerate(head.decode(encoding)):
        sequence = []
        while (label := list(steps(head, encoding, sequence))[-1][1][row].argmax().item()) != 4:
            sequence.append(label)
        assert decoded.nonzero()[:, 0].tolist() == sorted(head.by_frequency[sequence].tolist())


@pytest.mark.parametrize("global_embedding", [False, True])
def test_teacher_forcing_is_the_likelihood_of_the_frequent_to_rare_sequence(global_embedding):
    head, encoding, truth = unsure(global_embedding=global_embedding)
    assert truth.sum(dim=0)[head.by_frequency].diff().max() <= 0
    sets, log_p = enumerated(head, encoding)
    expected = -log_p[(sets[None] == truth[:, None]).all(dim=2)].mean() / 4
    torch.testing.assert_close(head.loss(encoding, Targets.from_dense(truth))["decoder"], expected)


@pytest.mark.parametrize("order", ["frequency", "free"])
def test_an_unknown_label_is_neither_target_nor_penalised(order):
    head, encoding, truth = unsure(order=order)
    truth[:, 2] = torch.nan
    sum(head.loss(encoding, Targets.from_dense(truth)).values()).backward()
    assert (head.output.bias.grad[:4] == 0).tolist() == (head.by_frequency == 2).tolist()
    assert head.sigmoid.bias.grad[2] == 0


@VARIANTS
def test_decodes_whole_sets_and_the_empty_one(options):
    # Given an input of 1, each label is more often off than on, yet no row is empty.
    truth = torch.tensor([[1.0, 1, 0, 0]] * 4 + [[0, 0, 1, 0]] * 3 + [[0, 0, 0, 1]] * 3 + [[0, 0, 0, 0]] * 5)
    encoding = Encoding(torch.tensor([1.0] * 10 + [-1.0] * 5)[:, None].expand(-1, WIDTH))
    head = train(ready("seq2seq", encoding, truth, scores="decoder", **options), encoding, truth, steps=120, lr=0.01)
    assert head.decode(encoding)[[0, -1]].int().tolist() == [[1, 1, 0, 0], [0, 0, 0, 0]]
    assert head(encoding)[0].sigmoid().tolist() == pytest.approx([0.4, 0.4, 0.3, 0.3], abs=0.05)
