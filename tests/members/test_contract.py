"""What every member in configs/member must do, and a member of one's own with them."""

import numpy as np
import onnxruntime
import pytest
import torch

import mlx
from mlx import metrics
from mlx.base.components import builtin
from mlx.calibration import weights
from mlx.datasets import Dataset, Labels, as_inputs
from mlx.encoders.matrices import densified
from mlx.encoders.tfidf import Tfidf
from mlx.export import export, feed
from mlx.members import Member, linear
from tests import samples
from tests.samples import fit


class Centroids(Member):
    """Each label's mean TF-IDF vector, over word pairs that the run's encoder lacks."""

    def own_encoder(self):
        return self.encoder

    def fit(self, job):
        self.encoder = Tfidf(ngrams=2, hidden=1).fit(job.train.inputs)
        folds = job.folds_for(self.encoder)
        pairs = zip(folds.training_rows, folds.training_labels, strict=True)
        centres = [folds.inputs.matrix[rows].T @ (labels.dense() - labels.priors()) for rows, labels in pairs]
        self.register_buffer("centres", torch.tensor(np.array(centres)).float())
        return folds.held_out(self)

    def forward(self, batch, fold=None):
        centres = self.centres.mean(dim=0) if fold is None else self.centres[fold]
        return densified(batch, len(centres)) @ centres

    def save(self, folder):
        return {"encoder": self.encoder.save(folder), "shape": list(self.centres.shape)}

    def restore(self, state, folder, architecture, encoder):
        self.encoder = Tfidf(ngrams=2, hidden=1).restore(state["encoder"], folder)
        self.register_buffer("centres", torch.empty(state["shape"]))
        return self


# self_taught needs a frozen encoder, and has its own tests in test_pools.py.
BUILT_IN = [
    "neural",
    *sorted(set(builtin("member")) - {"neural", "head", "kept", "self_taught"}),
    "per_label",
    "ngrams",
]
FEW_TREES = {"trees": {"_target_": "trees", "trees": 12, "depth": 8}}


def fitted_with_all(train, val=None, **settings):
    encoder = {"dropout": 0, "input_dropout": 0}
    members = [FEW_TREES.get(name, name) for name in BUILT_IN]
    return fit(train, val, encoder=encoder, members=members, extra_members=[Centroids], device="cpu", **settings)


@pytest.fixture(scope="module")
def noise():
    """Random labels on texts that are easy to learn by heart."""
    random = np.random.default_rng(0)
    texts = [" ".join(f"w{word}" for word in random.integers(900, size=12)) for _ in range(400)]
    return Dataset("noise", np.arange(400), as_inputs(texts), Labels.from_matrix(samples.NAMES, samples.truth(400, 9)))


@pytest.mark.parametrize("folds", [1, 3])
def test_no_members_held_out_scores_leak(noise, folds, all_are_kept):
    fitted = fitted_with_all(noise, folds=folds, val_size=0.5, epochs=12, patience=12, lr=0.03)
    assert list(fitted.by_member) == [*BUILT_IN, "Centroids"]
    for held_out in [*fitted.by_member.values(), fitted.held_out]:
        assert metrics.evaluate(held_out.truth, held_out.scores)["macro_auc"] == pytest.approx(0.5, abs=0.09)
    # A leak would show, since the model does know its training rows.
    seen = noise[np.flatnonzero(fitted.fold_of_row != 0)]
    for name in fitted.model.members.keys() - {"names", "name_terms", "per_label"}:  # The last stops early, on noise.
        alone = fitted.model.blend.alone(name)
        scores = alone.score_rows(alone.prepare(seen.inputs), np.arange(len(seen))).values
        assert metrics.evaluate(seen.truth.dense(), scores)["macro_auc"] > 0.75, name


def test_every_member_is_saved_loaded_and_exported_as_it_scored(tmp_path, all_are_kept):
    val = samples.dataset("text", 30, seed=1)
    fitted = fitted_with_all(samples.dataset("text"), val, folds=2, epochs=2)
    fitted.model.save(tmp_path / "model")
    with pytest.raises(mlx.MlxError, match="trust="):
        mlx.load(tmp_path / "model")
    model = mlx.load(tmp_path / "model", "cpu", trust=[Centroids])
    assert list(model.members) == [*BUILT_IN, "Centroids"]
    assert sum(model.members.values()) == pytest.approx(1)
    np.testing.assert_allclose(next(model.raw_chunks(val.inputs)).values, fitted.held_out.scores[-30:], atol=1e-4)
    export(model, tmp_path / "m.onnx")
    found = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, feed(model, val.inputs))[0]
    np.testing.assert_allclose(found, model.predict_proba(val.inputs), atol=1e-4)


@pytest.mark.parametrize(
    ("module", "name", "value", "reason"),
    [(linear, "MOST_CELLS", 10, "3 labels are too many"), (weights, "SHARES", (0.0,), "no share of it")],
)
def test_a_member_that_is_left_out_says_so(module, name, value, reason, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(module, name, value)
    samples.write_table(tmp_path / "t.csv", "text")
    notes = cli("train", "data.train=t.csv", "data.text=text", "trainer.epochs=1", "out=run").err
    assert f"the linear member is left out: {reason}" in notes
    assert mlx.load("run").members == {"neural": 1}
