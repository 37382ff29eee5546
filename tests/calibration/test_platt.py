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


def shortlists(truth, scores):
    every_label = np.broadcast_to(np.arange(scores.shape[1]), scores.shape)
    return HeldOut(Scored(scores.astype(np.float32), None, every_label.copy()), held_out(truth, scores).labels)


@pytest.mark.parametrize(("row_shift", "stretch"), [(0, 0), (2, 0), (0, 2), (2, 2)])
def test_shortlists_get_their_true_probabilities_back(row_shift, stretch):
    """The scores are the true log-odds, but shifted row by row, or stretched where they are high."""
    random = np.random.default_rng(0)
    logits = random.normal(-5, 2.5, (5000, 100))
    scores = logits + stretch * np.logaddexp(0, logits + 3) + random.normal(0, row_shift, (5000, 1))
    listed = shortlists(random.random(logits.shape) < expit(logits), 7 + 3 * scores)
    found = expit(Calibration.from_state(Calibration.fit(listed).state()).applied(listed).scores)
    for low in (0.02, 0.3, 0.8):
        assert found[found > low].mean() == pytest.approx(expit(logits)[found > low].mean(), abs=0.02)
    assert np.abs(found - expit(logits)).mean() < 0.012


@given(cases(unknown=True))
def test_calibration_keeps_the_order_of_a_shortlist(case):
    for scores in (case[1], -case[1], 0 * case[1], 1e4 * case[1]):
        found = Calibration.fit(listed := shortlists(case[0], scores)).applied(listed).scores
        assert (np.diff(np.take_along_axis(found, scores.argsort(axis=1), 1)) >= -1e-4).all()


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
