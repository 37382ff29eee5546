"""Small random models of many families, each against its library's own processor and forward pass."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

from mlx.datasets import Series, as_inputs
from mlx.datasets.parsing.table import objects
from tests.encoders.test_backbones import TEXTS
from tests.encoders.test_encoders import build, encoded

VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
VIT |= {"image_size": 32, "patch_size": 8}
SQUARE = {"size": {"height": 32, "width": 32}}
CROPPED = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
# Each family's configuration, and its processor with the settings that keep an image of 32 px as it is.
VISION = {
    "ViT": (VIT, "ViT", SQUARE),
    "ViTMAE": (VIT, "ViT", SQUARE),
    "Beit": (VIT, "Beit", SQUARE),
    "DeiT": (VIT, "DeiT", SQUARE | {"do_center_crop": False}),
    "Dinov2WithRegisters": (VIT, "Bit", CROPPED),
    "Swin": (
        {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4},
        "ViT",
        SQUARE,
    ),
    "MobileViT": (
        {"image_size": 32, "hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "initializer_range": 0.3},
        "MobileViT",
        CROPPED,
    ),
    "MobileNetV2": ({"depth_multiplier": 0.1, "initializer_range": 0.3}, "MobileNetV2", CROPPED),
    "EfficientNet": (
        {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128, "initializer_range": 0.5},
        "EfficientNet",
        SQUARE,
    ),
}
ROWS = np.arange(3)


@pytest.fixture(scope="module")
def images():
    return list(map(Image.fromarray, np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)))


@pytest.mark.parametrize("family", VISION)
def test_a_vision_model_gets_its_processors_pixels_and_gives_its_own_vector(family, images, tmp_path):
    options, processor_family, settings = VISION[family]
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(getattr(transformers, f"{family}Config")(**options)).eval()
    processor = getattr(transformers, f"{processor_family}ImageProcessor")(**settings)
    model.save_pretrained(tmp_path), processor.save_pretrained(tmp_path)
    model.config.mask_ratio, pixels = 0.0, processor(images, return_tensors="pt")["pixel_values"]
    output = model(pixels)
    expected = output.pooler_output.flatten(1) if "pooler_output" in output else output.last_hidden_state[:, 0]

    encoder, given = build("hf_vision", name=str(tmp_path), pooling="own").fit(inputs := as_inputs(images)), []
    encoder.backbone.register_forward_pre_hook(
        lambda _, __, named: given.append(named["pixel_values"]), with_kwargs=True
    )
    first, second = (encoded(encoder, inputs, ROWS) for _ in range(2))
    torch.testing.assert_close(given[0], pixels, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(first.pooled, expected, atol=1e-3, rtol=1e-2)
    torch.testing.assert_close(first.tokens, second.tokens)


@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "test_mambaout", "test_byobnet", "efficientvim_m1"])
def test_a_timm_model_gives_a_token_for_each_place(name, images):
    if not timm.is_model(name):
        pytest.skip(f"this timm has no {name}")
    encoder = build("timm", name=name, pretrained=False, image_size=128).fit(inputs := as_inputs(images))
    tokens = encoded(encoder, inputs, ROWS).tokens
    assert tokens.shape[1] in (4, 16, 65)


def test_every_part_of_a_long_clip_reaches_an_audio_spectrogram_transformer(tmp_path):
    sizes = {key: value for key, value in VIT.items() if key not in ("image_size", "patch_size")}
    transformers.ASTModel(transformers.ASTConfig(**sizes, max_length=100)).save_pretrained(tmp_path)
    transformers.ASTFeatureExtractor(max_length=100).save_pretrained(tmp_path)
    clip = np.random.default_rng(0).normal(size=(1, 48_000)).astype(np.float32)
    inputs = Series(objects([clip, clip * (np.arange(48_000) < 40_000)]), rate=16_000)
    whole, ending_early = encoded(build("hf_audio", name=str(tmp_path)).fit(inputs), inputs, ROWS[:2]).pooled
    assert not torch.allclose(whole, ending_early)


def test_a_sentence_models_length_and_case_are_followed(tiny_bert, tmp_path):
    from sentence_transformers import SentenceTransformer

    folder, texts = shutil.copytree(tiny_bert, tmp_path / "m"), [text.upper() for text in TEXTS]
    transformers.AutoTokenizer.from_pretrained(folder, do_lower_case=False).save_pretrained(folder)
    modules = [("Transformer", ""), ("Pooling", "1_Pooling")]
    files = {
        "modules.json": [
            {"name": kind, "path": path, "type": f"sentence_transformers.models.{kind}"} for kind, path in modules
        ],
        "1_Pooling/config.json": {"word_embedding_dimension": 32, "pooling_mode_mean_tokens": True},
        "sentence_bert_config.json": {"max_seq_length": 6, "do_lower_case": True},
    }
    (folder / "1_Pooling").mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    encoder = build("transformer", name=str(folder), windows=1).fit(inputs := as_inputs(texts))
    expected = SentenceTransformer(str(folder), device="cpu").encode(texts)
    np.testing.assert_allclose(encoded(encoder, inputs, ROWS).pooled.detach(), expected, atol=1e-5)


def test_e5_gets_the_prompt_that_its_files_do_not_state(tiny_bert, tmp_path):
    folder = shutil.copytree(tiny_bert, tmp_path / "e5-small-v2")
    assert build("transformer", name=str(folder)).fit(as_inputs(TEXTS)).embedding.prompt == "query: "


@pytest.mark.parametrize("options", [{"lora": 2}, {"train_blocks": 1}])
@pytest.mark.parametrize("name", ["eva02_tiny_patch14_224", "swinv2_tiny_window8_256", "test_resnet"])
def test_every_weight_that_trains_gets_a_gradient(name, options, images):
    encoder = build("timm", name=name, pretrained=False, image_size=64 if "14" not in name else 56, **options)
    encoder.fit(inputs := as_inputs(images)).start_training()
    encoder.train()(encoder.prepare(inputs).batch(ROWS)).pooled.sin().sum().backward()
    gradients = {key: weight.grad for key, weight in encoder.named_parameters() if weight.requires_grad}
    assert gradients and [key for key, gradient in gradients.items() if gradient is None] == []
