import numpy as np
import pytest
from hypothesis import given
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from mlx.calibration import Calibration, HeldOut, Scored
from tests.calibration.helpers import held_out, simulated
from tests.strategies import cases


def test_with_much_data_it_is_logistic_regression():
    truth, logits = simulated(40_000, 2)
    scores = logits * [0.3, 0.4] + [1, 1.2]
    truth[::3, 0] = np.nan
    calibration = Calibration.fit(held_out(truth, scores))
    for j, known in enumerate(~np.isnan(truth.T)):
        oracle = LogisticRegression(C=1e6).fit(scores[known, j, None], truth[known, j])
        assert [calibration.slope[j], calibration.offset[j]] == pytest.approx(
            [oracle.coef_[0, 0], oracle.intercept_[0]], rel=0.02
        )


def test_a_shift_of_a_whole_shortlist_is_taken_out():
    random = np.random.default_rng(0)
    logits = random.normal(-2, 2, (3000, 20))
    scores = (logits + random.normal(0, 2, (3000, 1))).astype(np.float32)
    truth, columns = random.random(logits.shape) < expit(logits), np.tile(np.arange(20), (3000, 1))
    listed = HeldOut(Scored(scores, None, columns), held_out(truth, scores).labels)
    terms = np.stack([scores.ravel(), scores.mean(axis=1).repeat(20)], axis=1)
    oracle = LogisticRegression(C=1e6).fit(terms, truth.ravel()).predict_proba(terms)[:, 1]
    calibration = Calibration.from_state(Calibration.fit(listed).state())
    assert calibration.centring > 0.9
    assert expit(calibration.applied(listed).scores).ravel() == pytest.approx(oracle, abs=0.01)


def test_a_rare_label_stays_near_the_shared_map():
    truth, logits = simulated(500, 10)
    logits[:, 0] -= 7
    # By itself, this label's score would look worthless.
    truth[:, 0] = np.isin(logits[:, 0].argsort().argsort(), [249, 250])
    assert Calibration.fit(held_out(truth, logits)).slope[0] > 0.5


@given(cases(unknown=True))
def test_every_map_rises(case):
    for scores in (case[1], -case[1], 0 * case[1], 1e4 * case[1]):
        calibration = Calibration.fit(held_out(case[0], scores))
        assert (calibration.slope > 0).all()
        assert np.isfinite(calibration.offset).all()
