"""Rules under a hierarchy, with a review queue, and with a confidence."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from scipy.special import expit
from scipy.stats import binom

from mlx.base.components import Component, builtin
from mlx.calibration import Calibration, HeldOut, Scored
from mlx.calibration.goals import Precision, assured_rate
from mlx.calibration.mined_rules import MinedRules
from mlx.calibration.review import Review
from mlx.datasets import Labels, LabelSpace
from mlx.datasets.labels.hierarchy import Hierarchy, conformed_labels

SPACE = LabelSpace("abcde", {"b": ["a"], "c": ["b", "e"], "d": ["a"]})
HIERARCHY, EDGES = Hierarchy.of(SPACE), [(1, 0), (2, 1), (2, 4), (3, 0)]


def drawn(rows=300, labels=5, seed=0):
    """Scores that are the true log-odds."""
    random = np.random.default_rng(seed)
    logits = random.normal(-1.5, 2.5, (rows, labels)).astype(np.float32)
    return HeldOut(Scored(logits), Labels.from_matrix(SPACE[:labels], random.random(logits.shape) < expit(logits)))


def in_hierarchy(lift=0.5):
    held_out = drawn()
    held_out = HeldOut(held_out.scored, conformed_labels(replace(held_out.labels, listed=True), SPACE))
    return replace(Calibration.fit(held_out), hierarchy=HIERARCHY, lift=lift).applied(held_out)


@pytest.mark.parametrize("name", builtin("decision"))
def test_no_child_comes_without_its_parents(name):
    held_out = in_hierarchy()
    without_margin = {"confidence": 0} if name in ("precision", "review") else {}
    rule = Component.of("decision", {"_target_": name} | without_margin).build().within(HIERARCHY).fit(held_out)
    chosen = rule(torch.from_numpy(held_out.scores), torch.from_numpy(drawn().scores > 0))
    assert chosen[:, 1].any()
    for child, parent in EDGES:
        assert (held_out.scores[:, child] <= held_out.scores[:, parent]).all()
        assert (chosen[:, child] <= chosen[:, parent]).all()


@pytest.mark.parametrize(
    ("lift", "expected"), [(0, [0, 0, -2, -1, -2]), (1, [4, 4, 4, -1, 4]), (0.5, [2, 2, 1, -1, 1])]
)
def test_children_are_capped_or_parents_raised_by_hand(lift, expected):
    calibration = Calibration(np.ones(5, np.float32), np.zeros(5, np.float32), False, HIERARCHY, lift)
    assert Calibration.from_state(calibration.state())(torch.tensor([[0.0, 1, 4, -1, -2]])).tolist() == [expected]


def test_a_parents_cut_is_the_best_given_what_its_children_bring():
    held_out = drawn(seed=3)
    scores, truth = held_out.scores, held_out.truth > 0
    chosen = Component.of("decision", "f1").build().within(HIERARCHY).fit(held_out)(torch.from_numpy(scores)).numpy()
    brought = chosen[:, [1, 3]].any(axis=1)

    def f1(predicted):
        return 2 * (predicted & truth[:, 0]).sum() / (predicted.sum() + truth[:, 0].sum())

    assert f1(chosen[:, 0]) == pytest.approx(
        max(f1(brought | (scores[:, 0] >= cut)) for cut in [*scores[:, 0], np.inf])
    )


def test_review_meets_both_goals_on_its_rows_and_sends_only_what_lies_between():
    held_out = drawn()
    rule, logits, truth = (
        Review(0.9, 0.95, confidence=0).fit(held_out),
        torch.from_numpy(held_out.scores),
        held_out.truth > 0,
    )
    chosen = rule(logits)
    chosen, review = chosen.numpy(), rule.undecided(logits, chosen).numpy()
    assert ((chosen & truth).sum(axis=0) >= 0.9 * chosen.sum(axis=0)).all() and not (chosen & review).any()
    assert ((truth & (chosen | review)).sum(axis=0) == np.ceil(0.95 * truth.sum(axis=0))).all()
    assert torch.equal(rule.alternatives()[0.9](logits), rule(logits))


def test_the_assured_rate_is_the_exact_bound_for_half_the_counts():
    assert binom.sf(17, 20, assured_rate(np.array(36), np.array(40), 0.9)) == pytest.approx(0.1)


def test_a_margin_makes_the_precision_hold_on_new_rows():
    held = {0: [], None: [], 0.9: []}
    for seed, level in product(range(20), held):
        new = drawn(1000, seed=seed + 100)
        chosen = Precision(0.8, confidence=level).fit(drawn(1000, seed=seed))(torch.from_numpy(new.scores)).numpy()
        held[level] += list((chosen * new.truth).sum(axis=0) >= 0.8 * chosen.sum(axis=0))
    assert np.mean(held[0]) < 0.7 and np.mean(held[None]) >= 0.8 and np.mean(held[0.9]) >= 0.87


def test_a_mined_rule_is_kept_only_where_it_mends_more_than_it_spoils():
    truth = np.repeat([[1, 1, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0]], 20, axis=0)
    scores = np.float32(8 * truth - 4)
    assert not MinedRules().fit(HeldOut(Scored(scores), Labels.from_matrix("abc", truth))).state()["implies"]
    scores[:5, 1], scores[20:25, 2] = -9, 3.9
    rule = MinedRules().fit(HeldOut(Scored(scores), Labels.from_matrix("abc", truth)))
    assert rule(torch.from_numpy(scores)).tolist() == truth.astype(bool).tolist()
    assert rule.state()["implies"] == [[0, 1]]
