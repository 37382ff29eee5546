import json
import re
import unicodedata
from itertools import pairwise

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy import sparse

import mlx
from mlx.base.components import builtin
from mlx.datasets import Dataset, Labels, as_inputs
from mlx.encoders.onnx_adapters import TableAdapter
from mlx.export import export, feed
from tests import samples
from tests.training.test_loop import trained

RULES = {"per_label": "top_k", "cocoa": "example_f1", "glocal": "stacked", "query": "count", "crf": "native"}


def assert_agrees(model, inputs, path, arrays=None):
    export(model, path)
    session = onnxruntime.InferenceSession(path)
    probabilities, decisions = session.run(["probabilities", "decisions"], arrays or feed(model, inputs))
    labels = np.array(json.loads(session.get_modelmeta().custom_metadata_map["labels"]))
    np.testing.assert_allclose(probabilities, model.predict_proba(inputs), atol=1e-4)
    assert [labels[row].tolist() for row in decisions] == model.predict(inputs)


@pytest.mark.parametrize("head", sorted(set(builtin("head")) - {"seq2seq"}))  # That one is exported in test_presets.
def test_each_head_on_raw_numbers(head, tmp_path):
    model = trained(head=head, decision=RULES.get(head, "balanced_f1"), folds=1 + (head == "crf")).model
    numbers = samples.dataset(rows=9, seed=1).inputs.numbers
    assert_agrees(model, numbers, tmp_path / "m.onnx", {"numbers": numbers})


def test_a_fine_tuned_transformers_tokens(tiny_bert, tmp_path):
    """test_modalities.py exports each kind of input, and test_several_inputs.py an image's tokens."""
    model = trained(samples.dataset("text", 40), encoder={"name": str(tiny_bert)}, head="query", epochs=1).model
    assert_agrees(model, samples.dataset("text", 7, seed=1).inputs, tmp_path / "m.onnx")
    assert str(samples.ROOT).encode() not in (tmp_path / "m.onnx").read_bytes()


def test_the_metadata_is_enough_to_count_terms():
    texts = ["Ｒed boat! 红色的船", "red boat, 红色!", "green boat"] * 4
    data = Dataset("texts", np.arange(12), as_inputs(texts), Labels.from_matrix(samples.NAMES, samples.truth(12)))
    model = trained(data, epochs=1).model
    metadata = model.encoder.onnx_adapter(model.schema).metadata()
    text = unicodedata.normalize("NFKC", texts[0]).lower()
    tokens = [match[0] for match in re.finditer(metadata["token_pattern"], text)]
    found = [*tokens, *map(" ".join, pairwise(tokens))]
    assert feed(model, texts[:1])["counts"][0].tolist() == list(map(found.count, metadata["terms"]))


@pytest.mark.parametrize("scaling", ["auto", "standard", "none"])
@pytest.mark.parametrize("sparse_columns", [0, 100])
def test_the_graphs_preprocessing_is_the_scalers(scaling, sparse_columns):
    import torch

    random = np.random.default_rng(0)
    frame = pd.DataFrame(sparse.random_array((60, sparse_columns), density=0.05, rng=0).toarray()).add_prefix("w")
    frame["when"], frame["tied"] = 1.7e9 + 1e4 * random.random(60), random.integers(3, size=60)
    frame["gappy"] = np.where(random.random(60) < 0.1, np.nan, random.normal(size=60))
    frame["cast"] = ["|".join(random.choice(samples.CAST, 2)) for _ in range(60)]
    frame["town"] = random.choice(["Oslo", "Lima"], 60)
    data = Dataset("mixed", np.arange(60), as_inputs(frame), Labels.from_matrix(samples.NAMES, samples.truth(60)))
    model = trained(data, encoder={"scaling": scaling}, epochs=1).model
    inputs = as_inputs(frame.replace("Lima", "unseen"), model.schema)
    adapter = model.encoder.onnx_adapter(model.schema)
    found = adapter({name: torch.from_numpy(part) for name, part in adapter.feed(inputs).items()})["features"]
    np.testing.assert_allclose(found, sparse.csr_array(model.encoder.prepare(inputs).matrix).toarray(), atol=1e-5)


def test_a_graph_that_disagrees_is_not_kept(tmp_path, monkeypatch):
    forward = TableAdapter.forward
    monkeypatch.setattr(TableAdapter, "forward", lambda *given: {"features": 2 * forward(*given)["features"]})
    with pytest.raises(mlx.MlxError, match="probabilities differ"):
        export(trained().model, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_exported_is_refused_by_name(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("mlx.heads.linear.Linear.unexportable", "it loops")
    trained(epochs=1).model.save(tmp_path / "model")
    assert (
        "head=linear cannot be exported to ONNX: it loops" in cli("export", "model=model", "out=m.onnx", status=1).err
    )
