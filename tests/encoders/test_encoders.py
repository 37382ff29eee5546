import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from mlx import MlxError
from mlx.base.components import Component, builtin
from mlx.datasets import as_inputs, schema_of
from mlx.encoders.matrices import InputLayer, Matrix, dropout
from mlx.encoders.scaling import Scaler
from mlx.encoders.tfidf import Tfidf
from tests import samples

ROWS = np.arange(6)


def build(name, /, **options):
    return Component.of("encoder", {"_target_": name, **options}).build()


def encoded(encoder, inputs, rows=ROWS):
    with torch.no_grad():
        return encoder.eval()(encoder.prepare(inputs).batch(rows))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in builtin("encoder")),
        ("timm", {"name": "test_vit"}),
        ("timm", {"name": "mobilenetv3_small_050"}),
        ("torchvision", {"name": "squeezenet1_1"}),
        ("torchvision", {"name": "mobilenet_v3_small"}),
    ],
)
def test_contract(name, options, tiny_bert, tiny_dino, tiny_wav2vec, tmp_path):
    local = {"static": tiny_bert, "transformer": tiny_bert, "hf_vision": tiny_dino, "hf_audio": tiny_wav2vec}
    offline = {"name": str(local[name])} if name in local else {}
    if name in ("timm", "torchvision"):
        offline = {"pretrained": False, "image_size": 32}
    encoder = build(name, **offline | options)
    if name == "fusion":
        encoder.choices = fused = {"image": Component.of("encoder", "cnn")}
    inputs = samples.dataset(encoder.kind, 12).inputs
    inputs = replace(inputs, rate=100.0) if name == "hf_audio" else inputs
    pooled, tokens, mask = encoded(encoder.fit(inputs), inputs)
    assert pooled.shape == (6, encoder.width)
    assert tokens is None or tokens.shape == (*mask.shape, encoder.width)
    torch.testing.assert_close(encoded(encoder, inputs, ROWS[2:3]).pooled, pooled[2:3], atol=1e-4, rtol=1e-4)

    state = json.loads(json.dumps(encoder.save(tmp_path), allow_nan=False))
    other = build(name, **offline | options)
    if name == "fusion":
        other.choices = fused
    other.restore(state, tmp_path)
    other.load_state_dict(encoder.state_dict())
    assert torch.equal(encoded(other, inputs).pooled, pooled)


def test_gaps_and_categories_by_hand():
    train = samples.Dataset(
        "t", ROWS[:4], as_inputs(pd.DataFrame({"x": [1, 3, None, 2], "c": list("pqpq")})), samples.dataset().labels
    )
    scaler = Scaler.fit(train.inputs, "standard")
    new = as_inputs(pd.DataFrame({"x": [None, 4], "c": ["q", "new"]}), schema_of(train))
    assert_allclose(scaler.transform(new), [[0, 1, 0, 1], [2 / 0.5**0.5, 0, 0, 0]], rtol=1e-6)


@pytest.mark.parametrize("density", [0.05, 0.9])
def test_storage_does_not_matter_and_sparse_stays_sparse(density):
    matrix = sparse.random_array((40, 100), density=density, rng=0)
    stored_sparse, stored_dense = (
        Scaler.fit(inputs, "auto").transform(inputs) for inputs in map(as_inputs, (matrix, matrix.toarray()))
    )
    assert sparse.issparse(stored_sparse) == sparse.issparse(stored_dense) == (density < 0.5)
    assert abs(stored_sparse - stored_dense).max() < 1e-6


def test_the_sparse_layer_equals_the_dense_one():
    matrix, layer = sparse.random_array((6, 20), density=0.15, rng=1, format="csr"), InputLayer(20, 3)
    results = []
    for stored in (matrix, matrix.toarray()):
        output = layer(Matrix(stored).batch(np.array([4, 0, 4, 2])))
        results.append((output, *torch.autograd.grad(output.sin().sum(), layer.weight)))
    torch.testing.assert_close(*results)


def test_dropout_keeps_the_mean():
    torch.manual_seed(0)
    values = dropout(torch.ones(100_000), 0.25)
    assert [(values == 0).float().mean().item(), values.mean().item()] == pytest.approx([0.25, 1], abs=0.01)


def test_tfidf_equals_scikit_learn():
    inputs = samples.dataset("text", 40).inputs
    encoder = Tfidf(ngrams=1).fit(inputs)
    oracle = TfidfVectorizer(token_pattern=r"\w+", sublinear_tf=True, vocabulary=list(encoder.columns))
    assert_allclose(encoder.prepare(inputs).matrix.toarray(), oracle.fit_transform(inputs.items).toarray(), atol=1e-6)


def test_tfidf_terms_in_other_scripts():
    assert Tfidf(ngrams=1).terms("IBM裁员了") == ["ibm", "裁", "员", "了", "裁 员", "员 了"]
    assert Tfidf(ngrams=2).terms("हिन्दी भाषा") == ["हिन्दी", "भाषा", "हिन्दी भाषा"]


def test_a_transformer_folder_without_a_tokenizer_is_refused(tiny_bert, tmp_path):
    shutil.copytree(tiny_bert, tmp_path / "m", ignore=shutil.ignore_patterns("tok*", "vocab*"))
    with pytest.raises(MlxError, match="tokenizer"):
        build("transformer", name=str(tmp_path / "m")).fit(as_inputs(["red"]))


def test_long_texts_are_cut_to_what_the_model_takes(tiny_bert):
    inputs = as_inputs(["red " * 100, ""])
    encoder = build("transformer", name=str(tiny_bert), windows=1).fit(inputs)
    assert encoded(encoder, inputs, ROWS[:2]).mask.sum(1).tolist() == [30, 2]


def test_pretrained_image_weights_load_from_a_folder(tmp_path):
    import timm
    import torchvision

    inputs = samples.dataset("image", 6).inputs
    source = timm.create_model("test_resnet")
    timm.models._hub.save_for_hf(source, tmp_path / "timm", safe_serialization=True)
    assert torch.equal(
        build("timm", name=str(tmp_path / "timm"), image_size=32).fit(inputs).backbone.conv1[0].weight,
        source.conv1[0].weight,
    )
    source = torchvision.models.squeezenet1_1()
    torch.save(source.state_dict(), tmp_path / "squeezenet1_1-abc.pth")
    loaded = build("torchvision", name=str(tmp_path), image_size=32).fit(inputs)
    assert torch.equal(loaded.backbone.features[0].weight, source.features[0].weight)
