import numpy as np
import pytest
from hypothesis import given
from sklearn.linear_model import LogisticRegression

from mlx.calibration import Calibration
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
