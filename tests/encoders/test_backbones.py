"""Pretrained backbones: loading them as their makers mean, and the ways to fine-tune them."""

import io
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.nn import functional as F

import mlx
from mlx import MlxError
from mlx.datasets import as_inputs
from mlx.encoders.image.torchvision import _published_as
from mlx.encoders.quick_cpu import attention
from mlx.export import export
from mlx.members.architecture import Architecture
from mlx.members.neural.loop import Loop
from tests import samples
from tests.encoders.test_encoders import ROWS, build, encoded
from tests.samples import fit
from tests.training.test_loop import trained

TEXTS = ["red house", "the big blue boat a small green house", "a"]
SIZES = {"vocab_size": 14, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def with_berts_tokenizer(model, tiny_bert, folder):
    model.save_pretrained(folder)
    for file in tiny_bert.glob("tokenizer*"):
        shutil.copy(file, folder)
    return str(folder)


@pytest.mark.parametrize("family", ["Dinov2", "ViT", "ResNet", "CLIP", "Siglip"])
def test_a_vision_model_is_found_by_name_and_gives_its_own_output(family, tmp_path):
    folder = str(samples.write_tiny_vision(tmp_path / "published", family))
    inputs = as_inputs([image.resize((16, 16)) for image in samples.dataset("image", 6).inputs.items])
    architecture = Architecture.choose("image", {"name": folder, "pooling": "own"})
    encoder, model = architecture.build_encoder().fit(inputs), transformers.AutoModel.from_pretrained(folder)
    images = (torch.tensor(np.stack(list(inputs.items))) / 255 - torch.tensor([0.4, 0.5, 0.6])) / 0.3
    output = getattr(model, "vision_model", model)(images.permute(0, 3, 1, 2))
    expected = output.last_hidden_state[:, 0] if family == "ViT" else output.pooler_output.flatten(1)
    torch.testing.assert_close(encoded(encoder, inputs).pooled, expected, atol=1e-4, rtol=1e-4)

    larger = architecture.encoder.cls(folder, image_size=40).fit(inputs)
    state = json.loads(json.dumps(larger.save(tmp_path)))
    shutil.rmtree(folder)
    restored = architecture.encoder.cls(folder).restore(state, tmp_path)
    restored.load_state_dict(larger.state_dict())
    torch.testing.assert_close(encoded(restored, inputs), encoded(larger, inputs))


def test_a_vision_model_with_the_instance_head_exports(tiny_dino, tmp_path):
    encoder = {"name": str(tiny_dino), "image_size": 24, "grid": 4, "frozen": True}
    model = trained(samples.dataset("image", 30), encoder=encoder, head="instance", precision="fp32").model
    assert export(model, tmp_path / "m.onnx").largest_difference < 1e-4


def test_a_model_of_the_wrong_kind_is_named(tiny_dino, tiny_bert):
    images = samples.dataset("image", 2).inputs
    with pytest.raises(MlxError, match="say encoder=hf_vision"):
        build("timm", name=str(tiny_dino)).fit(images)
    with pytest.raises(MlxError, match="bert model does not take images"):
        build("hf_vision", name=str(tiny_bert)).fit(images)
    with pytest.raises(MlxError, match="does not take text"):
        build("transformer", name=str(tiny_dino)).fit(as_inputs(TEXTS))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda found: {f"_orig_mod.{name}": own for name, own in found.items()}, "lack the weights .* have _orig_mod"),
        (lambda found: found | {"embeddings.LayerNorm.bias": torch.zeros(3)}, "other shapes .*LayerNorm.bias"),
    ],
)
def test_weights_that_fail_to_load_are_an_error(damage, message, tiny_bert, tmp_path):
    folder = shutil.copytree(tiny_bert, tmp_path / "m")
    save_file(damage(load_file(tiny_bert / "model.safetensors")), folder / "model.safetensors")
    with pytest.raises(MlxError, match=message):
        build("transformer", name=str(folder)).fit(as_inputs(TEXTS))


def test_a_loaded_model_fetches_no_kernels_and_outlives_its_file(tiny_bert, tmp_path):
    folder = shutil.copytree(tiny_bert, tmp_path / "m")
    encoder = build("transformer", name=str(folder)).fit(inputs := as_inputs(TEXTS))
    before = encoded(encoder, inputs, ROWS[:3])
    with (folder / "model.safetensors").open("r+b") as file:
        file.write(bytes((folder / "model.safetensors").stat().st_size))
    torch.testing.assert_close(encoded(encoder, inputs, ROWS[:3]), before)
    assert not encoder.backbone.use_kernels


@pytest.mark.parametrize(
    ("pooling", "normalises", "pools_prompt"),
    [
        ("cls", True, True),
        ("mean", False, False),
        ("max", True, True),
        ("lasttoken", False, True),
        ("weightedmean", True, True),
    ],
)
def test_embeddings_equal_those_of_sentence_transformers(pooling, normalises, pools_prompt, tiny_bert, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    stages = [modules.Transformer(str(tiny_bert)), modules.Pooling(32, pooling, include_prompt=pools_prompt)]
    prompts = {"query": "a boat ", "classification": "big small "}
    oracle = SentenceTransformer(modules=stages + [modules.Normalize()] * normalises, prompts=prompts, device="cpu")
    oracle.save(str(tmp_path / "published"), create_model_card=False)
    encoder = {"name": str(tmp_path / "published"), "frozen": True}
    trained(samples.dataset("text", 20), encoder=encoder, epochs=1).model.save(tmp_path / "model")
    np.testing.assert_allclose(mlx.load(tmp_path).embed(TEXTS), oracle.encode(TEXTS, "classification"), atol=1e-5)


def test_a_decoder_is_pooled_at_its_last_token(tiny_bert, tmp_path):
    model = transformers.LlamaModel(transformers.LlamaConfig(**SIZES)).eval()
    name, inputs = with_berts_tokenizer(model, tiny_bert, tmp_path), as_inputs(TEXTS)
    encoder = build("transformer", name=name).fit(inputs)
    for text, pooled in zip(TEXTS, encoded(encoder, inputs, ROWS[:3]).pooled, strict=True):
        torch.testing.assert_close(pooled, model(torch.tensor([encoder.tokenizer.encode(text)]))[0][0, -1])
    with pytest.raises(MlxError, match=r"decoder.*pooling=last"):
        build("transformer", name=name, pooling="first").fit(inputs)


@pytest.mark.parametrize(
    ("family", "config", "length"),
    [
        ("Roberta", SIZES | {"max_position_embeddings": 22, "pad_token_id": 1}, 20),
        ("XLNet", {"vocab_size": 14, "d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 16}, 256),
    ],
)
def test_position_limits_that_configs_misstate(family, config, length, tiny_bert, tmp_path):
    model = transformers.AutoModel.from_config(getattr(transformers, f"{family}Config")(**config))
    inputs = as_inputs(["red " * 300])
    encoder = build("transformer", name=with_berts_tokenizer(model, tiny_bert, tmp_path), windows=1).fit(inputs)
    assert encoded(encoder, inputs, ROWS[:1]).tokens.shape[1] == length


def test_a_tokenizer_that_is_only_a_sentencepiece_file_as_in_deberta_v3(tmp_path):
    import sentencepiece

    pieces, special = io.BytesIO(), {"pad": "[PAD]", "bos": "[CLS]", "eos": "[SEP]", "unk": "[UNK]"}
    options = {
        f"{name}_{key}": own
        for place, (name, piece) in enumerate(special.items())
        for key, own in [("id", place), ("piece", piece)]
    }
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS * 9), model_writer=pieces, vocab_size=22, minloglevel=2, **options
    )
    transformers.DebertaV2Model(transformers.DebertaV2Config(**SIZES | {"vocab_size": 32})).save_pretrained(tmp_path)
    (tmp_path / "spm.model").write_bytes(pieces.getvalue())
    encoder = build("transformer", name=str(tmp_path)).fit(inputs := as_inputs(TEXTS))
    expected = sentencepiece.SentencePieceProcessor(model_proto=pieces.getvalue()).encode(TEXTS[1])
    assert encoder.prepare(inputs).rows[1].as_py() == [1, *expected, 2]


def test_every_published_torchvision_file_names_its_architecture():
    from torchvision import models

    for architecture in models.list_models(models):
        for published in models.get_model_weights(architecture):
            assert _published_as(Path(published.url).name) == (architecture, published)


def test_a_timm_model_that_returns_a_feature_map_for_each_scale():
    inputs = samples.dataset("image", 6).inputs
    encoder = build("timm", name="coat_tiny", pretrained=False, image_size=32).fit(inputs)
    assert encoded(encoder, inputs).pooled.shape == (6, encoder.width)


def test_quick_attention_equals_torchs_on_average():
    torch.manual_seed(0)
    parts, mask = torch.randn(3, 1, 2, 5, 4).expand(-1, 4000, -1, -1, -1), torch.arange(5) < 4
    expected = F.scaled_dot_product_attention(*parts, mask[None])
    torch.testing.assert_close(attention(*parts, 0, mask), expected)
    dropped = attention(*parts, 0.25, mask)
    torch.testing.assert_close(dropped.mean(dim=0), expected[0], atol=0.05, rtol=0)
    assert dropped.std(dim=0).min() > 0


@pytest.fixture(params=["transformer", "hf_vision", "timm"])
def backbone(request, tiny_bert, tiny_dino):
    """An encoder's options, and data for it."""
    options = {
        "transformer": {"name": str(tiny_bert)},
        "hf_vision": {"name": str(tiny_dino)},
        "timm": {"name": "test_resnet", "pretrained": False, "image_size": 32},
    }[request.param]
    return {"_target_": request.param, **options}, samples.dataset(
        "text" if request.param == "transformer" else "image", 40
    )


def test_lora_shares_the_backbone_among_folds_and_is_merged(backbone, tmp_path, monkeypatch):
    (options, data), run, seen = backbone, Loop.run, {}

    def spy(self, *arguments):
        first, second = (dict(encoder.named_parameters()) for encoder in self.network.encoders)
        assert all((own is not second[name]) == ("lora_" in name) == own.requires_grad for name, own in first.items())
        progress = run(self, *arguments)
        seen["scores"] = self.folds.held_out(self.network).scores
        return progress

    monkeypatch.setattr(Loop, "run", spy)
    fitted = trained(data, encoder=options | {"lora": 2}, folds=2, encoder_lr=0.01, precision="fp32")
    monkeypatch.undo()
    np.testing.assert_allclose(fitted.held_out.scores, seen["scores"], atol=1e-4)
    first, second = (dict(encoder.named_parameters()) for encoder in fitted.model.network.encoders)
    changes = [(own - second[name]).flatten(1) for name, own in first.items() if not torch.equal(own, second[name])]
    assert changes and all(torch.linalg.matrix_rank(change, atol=1e-5) <= 4 for change in changes)

    fitted.model.save(tmp_path / "model")
    assert not any("lora" in name for name in load_file(tmp_path / "model/weights.safetensors"))
    np.testing.assert_allclose(
        mlx.load(tmp_path).predict_proba(data.inputs), fitted.model.predict_proba(data.inputs), atol=1e-5
    )
    again = fit(data, start=fitted.model, epochs=1, lr=0, folds=2, device="cpu").model
    torch.testing.assert_close(
        *(dict(own.network.named_parameters(remove_duplicate=False)) for own in (again, fitted.model))
    )


def test_checkpointing_keeps_fewer_activations_for_the_same_gradient(backbone):
    (options, data), found = backbone, []
    for checkpointing in (False, True):
        torch.manual_seed(0)
        encoder, kept = build(options["_target_"], **options, checkpointing=checkpointing).fit(data.inputs), []
        encoder.start_training()
        for module in encoder.modules():
            module.p = 0
        with torch.autograd.graph.saved_tensors_hooks(
            lambda own, kept=kept: kept.append(own.numel()) or own, lambda own: own
        ):
            encoder.train()(encoder.prepare(data.inputs).batch(ROWS)).pooled.sin().sum().backward()
        encoder.finish_training()
        found.append((sum(kept), [own.grad for own in encoder.parameters()], pickle.dumps(encoder)))
    assert found[1][0] < 0.8 * found[0][0]
    torch.testing.assert_close(found[0][1], found[1][1], atol=1e-4, rtol=1e-3)
