import numpy as np
import pytest
from scipy import optimize, sparse

import mlx
from mlx.calibration import weights
from mlx.datasets import Dataset, Labels, as_inputs
from mlx.members.linear import svm
from mlx.members.linear.keywords import KeywordMember
from tests import samples
from tests.samples import fit
from tests.training.test_loop import trained


@pytest.mark.parametrize("widest", [1, 4])
def test_the_svm_reaches_the_optimum_of_its_objective(widest):
    random = np.random.default_rng(0)
    inputs = sparse.random_array((60, 12), density=0.3, rng=0, format="csr")
    truth = np.where(random.random((60, 3)) < 0.2, np.nan, inputs @ random.normal(size=(12, 3)) > 0.3)
    spreads = random.uniform(1 / widest, widest, (12, 3)).astype(np.float32)
    found, biases = svm.solve(inputs, truth, cost=0.5, spreads=spreads)
    for j, y in enumerate(2 * truth.T - 1):

        def objective(w, y=y, j=j):
            return np.sum((w / np.append(spreads[:, j], 1)) ** 2) / 2 + 0.5 * np.nansum(
                np.maximum(0, 1 - y * (inputs @ w[:-1] + w[-1] - 1)) ** 2
            )

        np.testing.assert_allclose(
            [*found[:, j], biases[j] + 1], optimize.minimize(objective, np.zeros(13)).x, atol=0.02 * widest
        )


def test_the_saved_model_scores_as_the_held_out_mixture_did(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "SHARES", (0.5,))
    val = samples.dataset("text", 30, seed=1)
    fitted = trained(samples.dataset("text"), val, folds=3, epochs=1, lr=1e-5)
    fitted.model.save(tmp_path / "model")
    (scored,) = mlx.load(tmp_path / "model").raw_chunks(val.inputs)
    np.testing.assert_allclose(scored.values, fitted.held_out.scores[-30:], atol=1e-4)
    # The network has learned nothing, so this is the SVM's.
    assert fitted.held_out.validation_metrics()[0]["map"] > 0.85


def test_a_keywords_spread_follows_its_correlation_with_the_label():
    inputs = sparse.random_array((4000, 6), density=0.3, rng=0, format="csr")
    present = inputs.toarray() > 0
    truth = (present @ [3, -2, 1, 0, 0, 0] + np.random.default_rng(0).normal(size=4000) > 1)[:, None].astype(float)
    expected = np.abs(np.corrcoef(truth.T, present.T)[0, 1:])
    found = KeywordMember().spreads(inputs, truth)[:, 0]
    np.testing.assert_allclose(found / found.max(), expected / expected.max(), atol=0.01)


@pytest.mark.parametrize("member", [{"_target_": "linear", "name_weight": 2}, "ngrams", "ngrams_keywords", "names"])
def test_a_label_knows_the_words_of_its_name_although_no_positive_has_them(member):
    texts = [*["hot tea", "cold rain", "hot rain", "cold tea"] * 5, "late fee again", "late fee due", "odd", "odd one"]
    truth = np.array([["tea" in text, "odd" in text] for text in texts], float)
    truth[20:22, 1] = np.nan
    data = Dataset("texts", np.arange(24), as_inputs(texts), Labels.from_matrix(["tea", "LateFee"], truth))
    named, other = next(fit(data, members=[member]).model.raw_chunks(["late fee", "again due"])).values[:, 1]
    plain = next(fit(data, members=["linear"]).model.raw_chunks(["late fee", "again due"])).values[:, 1]
    assert named > other + 0.2 and plain[0] == pytest.approx(plain[1], abs=1e-3)
