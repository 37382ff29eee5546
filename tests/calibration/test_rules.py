import itertools
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import Ridge

from mlx.base.components import Component, builtin
from mlx.calibration.per_row import best_row_cuts
from tests.calibration.helpers import counts, decided, every_cut, f_score, fitted, simulated
from tests.strategies import cases


@pytest.mark.parametrize("name", builtin("decision"))
def test_every_rule_is_plain_data_and_decides_each_row_by_itself(name):
    truth, logits = simulated(60, 5)
    truth[::4, 1], truth[:, 2], truth[:, 3], truth[7] = np.nan, 0, np.nan, np.nan
    rule, logits, sets = fitted(name, truth, logits), torch.tensor(logits), torch.tensor(truth == 1)
    other = Component.of("decision", name).build().restore(json.loads(json.dumps(rule.state(), allow_nan=False)))
    chosen = rule(logits, sets)
    assert (chosen.dtype, chosen.shape) == (torch.bool, logits.shape)
    assert chosen.any()
    assert torch.equal(other(logits[5:9], sets[5:9]), chosen[5:9])


@given(cases(unknown=True))
def test_micro_f1_is_the_best_shared_cut(case):
    truth, scores = case
    best = max(f_score(counts(truth, cut)) for cut in every_cut(scores))
    assert f_score(counts(truth, decided("micro_f1", truth, scores))) == pytest.approx(best)


@pytest.mark.parametrize("seed", range(3))
def test_scut_fbr_equals_a_naive_version(seed):
    truth, scores = simulated(45, 4, seed)
    rows = np.random.default_rng(0).permutation(45)

    def cut(y, s, fbr):
        found = []
        for y3, s3 in zip(np.array_split(y, 3), np.array_split(s, 3), strict=True):
            chosen = max(every_cut(s3), key=lambda c, y3=y3: f_score(counts(y3, c)))
            good = f_score(counts(y3, chosen)) > fbr
            found.append((s3[chosen].min() + max(s3[~chosen], default=s3.min())) / 2 if good else s3.max())
        return np.mean(found)

    def outer_f1(y, s, fbr):
        parts = np.array_split(np.arange(45), 3)
        return f_score(sum(counts(y[p], s[p] >= cut(np.delete(y, p), np.delete(s, p), fbr)) for p in parts))

    expected = []
    for y, s in zip(truth[rows].T, scores[rows].T, strict=True):
        merits = [outer_f1(y, s, fbr / 10) for fbr in range(1, 9)]
        expected.append(cut(y, s, (np.argmax(merits) + 1) / 10))
    assert fitted("scut_fbr", truth, scores).learned["cuts"] == pytest.approx(expected, abs=1e-5)


@given(cases(unknown=True))
def test_a_searched_cost_cut_is_the_cheapest(case):
    truth, scores = case
    chosen = decided("cost", truth, scores, false_positive=2, false_negative={"l0": 5, "default": 1}, search=True)
    for j, (y, s) in enumerate(zip(truth.T, scores.T, strict=True)):
        costs = [
            2 * (cut & (y == 0)).sum() + (1 if j else 5) * (~cut & (y == 1)).sum()
            for cut in [chosen[:, j], *every_cut(s)]
        ]
        assert costs[0] == min(costs)


def test_the_cost_cut_has_the_least_expected_cost():
    truth, logits = simulated(100, 2)
    chosen = decided("cost", truth, logits, false_positive=[1, 3], false_negative=4)
    assert (chosen == ((1 - expit(logits)) * [1, 3] <= expit(logits) * 4)).all()


@given(cases(unknown=True), st.sampled_from([0.5, 0.75, 1.0]), st.sampled_from(["precision", "recall"]))
def test_a_target_is_reached_with_the_most_of_the_other_rate(case, target, name):
    def rates(y, cut):
        hits, predicted, positives = counts(y, cut)
        return [hits / max(predicted, 1), hits / max(positives, 1)][:: 1 if name == "precision" else -1]

    truth, scores = case
    for y, s, chosen in zip(
        truth.T, scores.T, decided(name, truth, scores, target=target, confidence=0).T, strict=True
    ):
        reaching = [free for bound, free in (rates(y, cut) for cut in every_cut(s)) if bound >= target]
        if reaching:
            assert rates(y, chosen)[0] >= target
            assert rates(y, chosen)[1] == pytest.approx(max(reaching))
        else:
            assert not chosen.any()


def test_labels_that_cannot_reach_the_target_are_named(caplog):
    fitted("precision", [[1, 0], [0, 1]], [[2, 2], [1, 1]], confidence=0)
    assert caplog.text.strip().endswith("never predicted: l1")


def miss_rates(truth, chosen):
    return ((truth == 1) & ~chosen).sum(axis=1) / np.maximum((truth == 1).sum(axis=1), 1)


@given(cases(), st.sampled_from([0.05, 0.3, 0.6]))
def test_conformal_takes_the_smallest_sets_within_the_bound(case, alpha):
    truth, scores = case
    within = [cut for cut in every_cut(scores) if (miss_rates(truth, cut).sum() + 1) / (len(truth) + 1) <= alpha + 1e-9]
    assert (decided("conformal", truth, scores, alpha=alpha) == (within[0] if within else True)).all()


def test_the_conformal_guarantee_holds_in_simulation():
    rates = []
    for seed in range(400):
        truth, logits = simulated(130, 6, seed)
        chosen = fitted("conformal", truth[:30], logits[:30], alpha=0.2)(torch.tensor(logits[30:])).numpy()
        rates.append(miss_rates(truth[30:], chosen).mean())
    error = 3 * np.std(rates) / 20
    assert 0.2 - 2 / 31 - error < np.mean(rates) < 0.2 + error


def test_top_k_keeps_ties_together():
    assert decided("top_k", np.ones((2, 3)), [[3, 1, 2], [1, 1, 5]], k=2).astype(int).tolist() == [[1, 0, 1], [1, 1, 1]]


def test_count_equals_a_naive_version():
    truth, logits = simulated(200, 6)
    sums = expit(logits).sum(axis=1)
    sizes = np.polyval(np.polyfit(sums, truth.sum(axis=1), 1), sums).round().clip(0, 6)
    assert (decided("count", truth, logits) == ((-logits).argsort(axis=1).argsort(axis=1) < sizes[:, None])).all()


@given(cases(unknown=True))
def test_stacked_regresses_on_each_rows_best_cut(case):
    rows = ~np.isnan(case[0]).all(axis=1)
    truth, scores = case[0][rows], case[1][rows].astype(float)
    cuts = best_row_cuts(truth, scores)
    for y, s, own in zip(truth, scores, cuts, strict=True):
        errors = [((y == 1 - cut).sum()) for cut in [s > own, *every_cut(s)]]
        assert errors[0] == min(errors)
        assert own not in s[~np.isnan(y)]
    assert fitted("stacked", *case, ridge=1.0).learned["weights"] == pytest.approx(
        Ridge(1).fit(scores, cuts).coef_, abs=1e-5
    )


@given(cases(most_rows=4, most_labels=5), st.booleans())
def test_example_f1_is_the_best_of_all_sets(case, reward_empty):
    logits = 6 * case[1] - 4
    sets = np.array(list(itertools.product([0, 1], repeat=logits.shape[1])))
    sizes = sets.sum(axis=1) + sets.sum(axis=1)[:, None]
    f1 = np.where(sizes > 0, 2 * sets @ sets.T / np.maximum(sizes, 1), reward_empty)
    for p, chosen in zip(expit(logits), decided("example_f1", case[0], logits, reward_empty=reward_empty), strict=True):
        expected = f1 @ np.where(sets, p, 1 - p).prod(axis=1)
        assert expected[(sets == chosen).all(axis=1)].item() == pytest.approx(expected.max(), abs=1e-5)
