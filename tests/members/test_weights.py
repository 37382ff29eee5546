import numpy as np
import pytest
from scipy.special import expit

from mlx.calibration import HeldOut, Scored
from mlx.calibration.weights import calibrated_weights, greedy_weights
from mlx.datasets import Labels
from tests import samples


def members(rows, signals, sizes=None):
    """Each has independent noise, so its log-odds add to the others' exactly."""
    random, labels = np.random.default_rng(0), Labels.from_matrix(samples.NAMES, samples.truth(rows))
    return {
        name: HeldOut(
            Scored((sizes or {}).get(name, 1) * random.normal(own * labels.dense()).astype(np.float32)), labels
        )
        for name, own in signals.items()
    }


def test_the_plain_blend_takes_a_better_member_and_leaves_out_a_harmful_one():
    own = members(500, {"first": 0.5, "better": 2, "harmful": -3}, {"better": 100})
    weights = greedy_weights(own)
    assert list(weights) == ["first", "better"]
    assert (weights["better"].share, weights["better"].scale) == (0.75, pytest.approx(0.0075, rel=0.1))
    expected = sum(weight.share * weight.scale * own[name].scores for name, weight in weights.items())
    np.testing.assert_allclose(weights.blended(own).scores, expected, atol=1e-5)


def test_independent_evidence_counts_equally_whatever_its_scale_and_noise_earns_nothing():
    own = members(20_000, {"weak": 0.7, "strong": 2, "noise": 0, "neural": 0}, {"strong": 100})
    weights = calibrated_weights(own, kept=["neural"])
    assert {name: weight.share for name, weight in weights.items()} == pytest.approx(
        {"weak": 0.5, "strong": 0.5, "neural": 0}, abs=0.03
    )
    assert expit(weights["strong"].calibration.offset + 100 * weights["strong"].calibration.slope) == pytest.approx(
        [0.5, 0.4, 0.3], abs=0.03
    )


def test_shortlists_are_weighted_by_what_they_know_whatever_their_scale():
    random = np.random.default_rng(0)
    labels = Labels.from_matrix(list(map(str, range(30))), random.random((3000, 30)) < 0.05)

    def listed(signal, size=1):
        scores = size * random.normal(signal * labels.dense()).astype(np.float32)
        columns = np.argsort(-scores, axis=1)[:, :8]
        return HeldOut(Scored(np.take_along_axis(scores, columns, 1), None, columns), labels)

    def precision(own):
        return own.scored.truth(labels.matrix)[:, 0].mean()

    own = {"weak": listed(1.2), "strong": listed(2, 100), "noise": listed(0)}
    weights = calibrated_weights(own)
    assert list(weights) == ["weak", "strong"] and 0.55 < weights["strong"].share < 0.75
    assert precision(weights.blended(own)) > precision(own["strong"]) + 0.02


def test_few_rows_keep_the_shares_nearly_equal_and_many_rows_do_not():
    def share_of_a_noisy_copy(rows):
        own = members(rows, {"good": 2, "noise": 0})
        copy = own["good"].with_scores(own["good"].scores + own["noise"].scores)
        weights = calibrated_weights({"good": own["good"], "copy": copy})
        return weights["copy"].share if "copy" in weights else 0

    assert share_of_a_noisy_copy(30) > 0.4 and share_of_a_noisy_copy(20_000) < 0.05


@pytest.mark.parametrize("has_one_label", [True, False])
def test_labels_are_rivals_only_where_they_exclude_each_other(has_one_label):
    random = np.random.default_rng(0)
    truth = np.eye(3)[random.integers(3, size=3000)] if has_one_label else samples.truth(3000)
    labels = Labels.from_matrix(samples.NAMES, truth)
    own = {name: HeldOut(Scored(random.normal(truth).astype(np.float32)), labels) for name in "ab"}
    assert bool(calibrated_weights(own).competition_penalty) == has_one_label
