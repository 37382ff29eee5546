import numpy as np
from scipy import optimize, sparse

import mlx
from mlx.members import blend, svm
from tests import samples
from tests.training.test_loop import trained


def test_the_svm_reaches_the_optimum_of_its_objective():
    random = np.random.default_rng(0)
    inputs = sparse.random_array((60, 12), density=0.3, rng=0, format="csr")
    truth = np.where(random.random((60, 3)) < 0.2, np.nan, inputs @ random.normal(size=(12, 3)) > 0.3)
    weights, biases = svm.solve(inputs, truth, cost=0.5)
    for j, y in enumerate(2 * truth.T - 1):

        def objective(w, y=y):
            return w @ w / 2 + 0.5 * np.nansum(np.maximum(0, 1 - y * (inputs @ w[:-1] + w[-1] - 1)) ** 2)

        np.testing.assert_allclose(
            [*weights[:, j], biases[j] + 1], optimize.minimize(objective, np.zeros(13)).x, atol=0.01
        )


def test_the_saved_model_scores_as_the_held_out_mixture_did(tmp_path, monkeypatch):
    monkeypatch.setattr(blend, "SHARES", (0.5,))
    val = samples.dataset("text", 30, seed=1)
    fitted = trained(samples.dataset("text"), val, folds=3, epochs=1, lr=1e-5)
    fitted.model.save(tmp_path / "model")
    (scored,) = mlx.load(tmp_path / "model").raw_chunks(val.inputs)
    np.testing.assert_allclose(scored.values, fitted.held_out.scores[-30:], atol=1e-4)
    # The network has learned nothing, so this is the SVM's.
    assert fitted.held_out.validation_metrics()[0]["map"] > 0.85
