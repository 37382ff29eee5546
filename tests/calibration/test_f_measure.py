import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlx import MlxError
from mlx.calibration import HeldOut, Scored
from mlx.calibration.f_measure import BalancedF1
from mlx.datasets import Labels
from tests.calibration.helpers import counts, decided, every_cut, f_score, fitted
from tests.strategies import cases


@given(cases(unknown=True), st.sampled_from([0.5, 1, 2]))
def test_f1_is_each_labels_best_cut(case, beta):
    truth, scores = case
    for y, s, chosen in zip(truth.T, scores.T, decided("f1", truth, scores, beta=beta).T, strict=True):
        assert f_score(counts(y, chosen), beta) == pytest.approx(
            max(f_score(counts(y, cut), beta) for cut in every_cut(s))
        )


@given(cases(unknown=True))
def test_balanced_f1_equals_a_naive_search(case):
    truth, scores = case
    chosen, totals = decided("balanced_f1", truth, scores, smoothing=0, macro_weight=1), np.zeros(3)
    for visited, j in enumerate(np.argsort(-(truth == 1).sum(axis=0), kind="stable"), start=1):
        options = [counts(truth[:, j], cut) for cut in every_cut(scores[:, j])]
        best = max(options, key=lambda own: f_score(own) / visited + f_score(totals + own))
        assert counts(truth[:, j], chosen[:, j]).tolist() == best.tolist()
        totals += best


@given(cases(unknown=True))
def test_smoothing_counts_each_cell_partly_by_its_probability(case):
    truth, scores = case
    chosen, totals = decided("balanced_f1", truth, scores, smoothing=0.75, macro_weight=2), np.zeros(3)
    soft = np.nan_to_num(0.25 * truth + 0.75 / (1 + np.exp(-scores.astype(float))))
    for visited, j in enumerate(np.argsort(-(truth == 1).sum(axis=0), kind="stable"), start=1):
        known = ~np.isnan(truth[:, j])
        found, *options = (
            np.array([soft[cut, j].sum(), (cut & known).sum(), soft[:, j].sum()])
            for cut in [chosen[:, j], *every_cut(scores[:, j])]
        )
        merits = [2 * f_score(own) / visited + f_score(totals + own) for own in [found, *options]]
        assert merits[0] == pytest.approx(max(merits))
        totals += found


def test_balanced_f1_does_not_depend_on_how_many_labels_are_cut_at_once(monkeypatch):
    random = np.random.default_rng(0)
    scores = random.normal(-3, 2, (60, 200)).round(1)
    truth = random.random(scores.shape) < 1 / (1 + np.exp(-scores))
    together = fitted("balanced_f1", truth, scores).learned["cuts"]
    monkeypatch.setattr("mlx.calibration.cuts._ENTRIES_AT_ONCE", 1)
    assert together.tolist() == fitted("balanced_f1", truth, scores).learned["cuts"].tolist()


def test_on_shortlists_a_cut_leaves_the_shared_one_as_far_as_its_positives_allow():
    random = np.random.default_rng(0)
    scores = random.normal(-2, 2, (40, 6)).astype(np.float32)
    truth = random.random(scores.shape) < np.linspace(0, 1, 6) / (1 + np.exp(-scores - 1))
    own, shared = (fitted(name, truth, scores).learned["cuts"] for name in ("balanced_f1", "micro_f1"))
    listed = HeldOut(Scored(scores, columns=np.tile(np.arange(6), (40, 1))), Labels.from_matrix("abcdef", truth))
    cuts, positives = BalancedF1().cuts(listed), truth.sum(axis=0)
    assert positives[0] == 0 and cuts[0] == shared[0] != own[0]
    assert cuts == pytest.approx((positives * own + 5 * shared) / (positives + 5), abs=1e-6)


def test_cuts_fall_between_scores_even_adjacent_ones():
    assert fitted("f1", [[1], [0]], [[3], [1]]).learned["cuts"].tolist() == [2]
    low = np.float32(1)
    assert decided("f1", [[1], [0]], [[np.nextafter(low, 2)], [low]]).tolist() == [[True], [False]]


def test_fixed():
    truth, logits = np.ones((2, 2)), [[0, 1], [-1, -2]]
    assert decided("fixed", truth, logits).tolist() == [[True, True], [False, False]]
    assert decided("fixed", truth, logits, at_least_one=True).tolist() == [[True, True], [True, False]]
    assert decided("fixed", truth, logits, threshold={"l1": 0.9, "default": 0.2}).tolist() == [
        [True, False],
        [True, False],
    ]
    with pytest.raises(MlxError, match="did you mean 'l1'"):
        decided("fixed", truth, logits, threshold={"l11": 0.9})
