"""Every head and loss on a device and in a precision, against fp32 on the CPU. No network and no data are needed."""

import numpy as np
import pytest

import mlx
from mlx.architecture import Architecture
from mlx.components import builtin
from mlx.training import Settings, fit
from tests import samples
from tests.training.test_loop import PLAIN

# The CPU case keeps this file honest on machines without a GPU.
MODES = [
    ("cpu", "bf16"),
    *(pytest.param("cuda", precision, marks=pytest.mark.gpu) for precision in ("fp32", "bf16", "fp16")),
]


@pytest.mark.parametrize(("device", "precision"), MODES)
@pytest.mark.parametrize(
    ("head", "loss"), [*((head, None) for head in builtin("head")), *(("linear", loss) for loss in builtin("loss"))]
)
def test_training_agrees_with_the_cpu(head, loss, device, precision):
    data, architecture = samples.dataset(), Architecture.choose("features", PLAIN, head, loss)
    if loss == "kl":
        data = samples.distributions()
    expected, found = (
        fit(
            data, None, architecture, Settings(epochs=1, folds=1, batch_size=8, device=where, precision=how)
        ).held_out.scores
        for where, how in [("cpu", "fp32"), (device, precision)]
    )
    assert np.abs(found - expected).mean() < 0.1 * expected.std()


@pytest.mark.parametrize(("device", "precision"), MODES)
@pytest.mark.parametrize("name", ["tfidf", "transformer", "frozen", "cnn"])
def test_a_model_trained_on_a_device_predicts_the_same_on_the_cpu(name, device, precision, tiny_bert, tmp_path):
    encoder = {"transformer": {"name": str(tiny_bert)}, "frozen": {"name": str(tiny_bert), "frozen": True}}.get(
        name, name
    )
    data = samples.dataset("image" if name == "cnn" else "text", 40)
    settings = Settings(epochs=2, folds=2, device=device, precision=precision)
    model = fit(
        data, None, Architecture.choose(data.inputs.kind, encoder, "seq2seq"), settings, checkpoint_folder=tmp_path
    ).model
    model.save(tmp_path / "model")
    np.testing.assert_allclose(
        mlx.load(tmp_path, "cpu").predict_proba(data.inputs), model.predict_proba(data.inputs), atol=0.02
    )
