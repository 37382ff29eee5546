"""Decoding, caching and augmenting images."""

import errno
import os

import numpy as np
import pytest
import tifffile
import torch
from imagecodecs import png_encode
from PIL import Image, ImageEnhance
from torchvision import transforms

import mlx
from mlx import MlxError
from mlx.datasets import as_inputs
from mlx.encoders.frozen import EncodingCache
from mlx.encoders.image.augmentation import augmented, drawn
from mlx.encoders.image.batches import ImageSettings
from mlx.export import export
from mlx.losses import Targets
from tests import samples
from tests.cli.test_commands import metrics
from tests.encoders.test_encoders import ROWS, build
from tests.training.test_devices import EVERY_AUGMENTATION

CPU = torch.device("cpu")


@pytest.fixture
def decoded(monkeypatch):
    """Lists every image that is decoded for a batch."""
    items, pixels = [], ImageSettings.pixels
    monkeypatch.setattr(ImageSettings, "pixels", lambda self, item: items.append(item) or pixels(self, item))
    return items


@pytest.mark.parametrize(("kept_rows", "decoded_again"), [(6, 0), (4, 2), (0, 6)])
def test_images_are_decoded_when_needed_and_kept_within_the_budget(kept_rows, decoded_again, decoded):
    inputs = samples.dataset("image", 6).inputs
    cache = EncodingCache(CPU, gigabytes=(kept_rows + 0.5) * 8 * 8 * 3 / 1e9)
    prepared = build("cnn", image_size=8).fit(inputs).prepare_for_training(inputs, cache)
    assert decoded == []
    first, second = prepared.batch(ROWS), prepared.batch(ROWS[::-1])
    assert torch.equal(first["pixels"], second["pixels"].flip(0))
    assert len(decoded) == 6 + decoded_again


def test_a_full_disk_only_stops_the_caching(monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "full")

    inputs = samples.dataset("image", 6).inputs
    encoder = build("cnn").fit(inputs)
    prepared = encoder.prepare_for_training(inputs, EncodingCache(CPU))
    monkeypatch.setattr(os, "pwrite", full)
    for _ in range(2):
        assert torch.equal(prepared.batch(ROWS)["pixels"], encoder.prepare(inputs).batch(ROWS)["pixels"])


def test_a_jpeg_is_decoded_at_reduced_size_only_for_new_models(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(9, 12, 3), dtype=np.uint8)
    Image.fromarray(noise).resize((1200, 900), Image.Resampling.BICUBIC).save(tmp_path / "a.jpg", quality=95)
    whole = np.asarray(Image.open(tmp_path / "a.jpg").resize((64, 64), Image.Resampling.BICUBIC, reducing_gap=3))
    old, new = (
        ImageSettings(64, [0], [1], "bicubic", decodes_quickly=own).pixels(tmp_path / "a.jpg") for own in (False, True)
    )
    assert np.array_equal(old, whole)
    assert 0 < np.abs(new.astype(int) - whole).mean() < 3


def test_augmentation_depends_on_seed_epoch_and_row_alone():
    inputs, transform = samples.dataset("image", 6).inputs, transforms.ColorJitter(0.5, 0.5)
    encoder = build("cnn", augment=EVERY_AUGMENTATION, transform=transform).fit(inputs)
    pixels, before = encoder.prepare_for_training(inputs, EncodingCache(CPU)), torch.get_rng_state()
    plain, whole, later = pixels.batch(ROWS), pixels.batch(ROWS, (0, 1)), pixels.batch(ROWS, (0, 2))
    torch.testing.assert_close({name: own[3:] for name, own in whole.items()}, pixels.batch(ROWS[3:], (0, 1)))
    assert not any(torch.equal(whole[name], later[name]) for name in ("pixels", "warp", "tone"))
    assert list(plain) == ["pixels"] and torch.equal(plain["pixels"], pixels.batch(ROWS)["pixels"])
    assert torch.equal(torch.get_rng_state(), before)


def test_a_transform_is_named_but_not_saved(cli, write, tmp_path):
    write("my_transforms.py", "def blank(image):\n    return image.point(lambda value: 0)")
    samples.write_table(tmp_path / "t.csv", "image")
    arguments = ["train", "data.train=t.csv", *samples.OVERRIDES["image"], "trainer.epochs=6", "trainer.batch_size=8"]
    cli(*arguments, "out=plain")
    cli(*arguments, "encoder.transform=my_transforms.blank", "out=blank")
    assert metrics(tmp_path / "blank")["val"]["map"] < 0.9 < metrics(tmp_path / "plain")["val"]["map"]
    assert "my_transforms" not in (tmp_path / "blank/model/model.json").read_text()
    as_tensor = "encoder.transform=torchvision.transforms.functional.to_tensor"
    assert "must return a PIL image" in cli(*arguments, as_tensor, status=1).err


def test_colour_changes_equal_pillows():
    grey = np.random.default_rng(0).integers(50, 150, (8, 8), dtype=np.uint8)
    batch = {"warp": torch.eye(2, 3)[None], "tone": torch.tensor([[1.2, 0.7, 1, 1, 1e9]])}
    expected = ImageEnhance.Brightness(ImageEnhance.Contrast(Image.fromarray(grey)).enhance(0.7)).enhance(1.2)
    np.testing.assert_allclose(augmented(torch.tensor(grey).float()[None, None], batch)[0, 0], expected, atol=2.5)


@pytest.mark.parametrize("name", ["mixup", "cutmix"])
def test_a_mixed_rows_labels_have_the_shares_of_its_pixels(name):
    batch, shades = drawn([name], list(map(np.random.default_rng, range(20)))), torch.arange(20.0) % 2
    mixed = augmented(shades[:, None, None, None].expand(-1, 1, 100, 100), batch).mean(dim=(1, 2, 3))
    torch.testing.assert_close(
        Targets.from_dense(shades[:, None]).mixed(batch["own_share"]).values[:, 0], mixed, atol=0.02, rtol=0
    )
    assert (mixed - shades).abs().max() > 0.1


def test_mixing_never_turns_an_unknown_cell_into_a_known_one():
    truth = torch.tensor([[1, 0, torch.nan], [0, torch.nan, 1], [1, 0, 0]])
    mixed = Targets.from_dense(truth).mixed(torch.tensor([0.75, 0.5, 1]))
    assert mixed.known.tolist() == [[True, True, False], [True, False, False], [True, True, True]]
    assert mixed.values.tolist() == [[1, 0, 0], [0.5, 0, 0], [1, 0, 0]]


def test_resolution_rises_in_training_only():
    inputs, sides = samples.dataset("image", 6).inputs, []
    encoder = build("timm", name="test_resnet", pretrained=False, image_size=64, start_scale=0.5).fit(inputs)
    encoder.backbone.conv1.register_forward_pre_hook(lambda layer, images: sides.append(images[0].shape[-1]))
    for is_training, done in [(True, 0), (True, 0.4), (True, 0.75), (False, 0)]:
        encoder.start_step(done)
        encoder.train(is_training)(encoder.prepare(inputs).batch(ROWS))
    assert sides == [32, 48, 64, 64]
    with pytest.raises(MlxError, match=r"encoder\.start_scale=0\.5 does not suit"):
        build("timm", name="vit_tiny_patch16_224", pretrained=False, image_size=64, start_scale=0.5).fit(
            inputs
        ).start_training()


WRITERS = {
    "12-bit.png": (1, lambda path, values: Image.fromarray(values[..., 0]).save(path)),
    "colour.png": (3, lambda path, values: path.write_bytes(png_encode(values))),
    "colour.tif": (3, lambda path, values: tifffile.imwrite(path, values, compression="lzw")),
    "infrared.tif": (4, lambda path, values: tifffile.imwrite(path, values, photometric="rgb")),
    "bands.tif": (13, lambda path, values: tifffile.imwrite(path, values, photometric=1, planarconfig="contig")),
    "planes.tif": (
        6,
        lambda path, values: tifffile.imwrite(path, np.moveaxis(values, 2, 0), photometric=1, planarconfig=2),
    ),
    "stack.tif": (6, lambda path, values: tifffile.imwrite(path, np.moveaxis(values, 2, 0))),
    "array.tif": (6, lambda path, values: tifffile.imwrite(path, values)),
    "float.tif": (1, lambda path, values: tifffile.imwrite(path, values[..., 0].astype(np.float32))),
}


@pytest.mark.parametrize("name", WRITERS)
def test_deep_images_keep_every_value_and_share_one_range(name, tmp_path):
    bands, save = WRITERS[name]
    values = np.random.default_rng(0).integers(1001, size=(2, 16, 16, bands)).astype(np.uint16)
    values[1] += 2000
    for row, own in enumerate(values):
        save(tmp_path / f"{row}{name}", own)
    inputs = as_inputs([tmp_path / f"{row}{name}" for row in range(2)])
    encoder, seen = build("cnn", image_size=16).fit(inputs), []
    batch = encoder.prepare(inputs).batch(ROWS[:2])
    assert np.array_equal(batch["pixels"], values)
    encoder.backbone.register_forward_pre_hook(lambda layers, images: seen.extend(images[0]))
    encoder(batch)
    assert [own.mean().item() for own in seen] == pytest.approx([-2 / 3, 2 / 3], abs=0.03)
    assert inputs.preview(0)["image"].startswith("data:image/jpeg")


def test_a_label_that_shows_in_one_band_is_learned_saved_and_exported(cli, tmp_path):
    random, lines = np.random.default_rng(0), ["image,labels"]
    for row, truth in enumerate(samples.truth(80)):
        values = random.integers(400, size=(8, 8, 6)) + np.append(np.zeros(3), 500 * truth)
        WRITERS["bands.tif"][1](tmp_path / f"{row}.tif", values.astype(np.uint16))
        lines.append(f"{row}.tif,{'|'.join(np.array(samples.NAMES)[truth > 0])}")
    (tmp_path / "t.csv").write_text("\n".join(lines))
    arguments = ["train", "data.train=t.csv", *samples.OVERRIDES["image"], "trainer.epochs=6", "trainer.batch_size=8"]
    assert "have 6 bands" in cli(*arguments, "out=all").err
    cli(*arguments, "encoder.bands=[1,2,3]", "out=visible")
    assert metrics(tmp_path / "visible")["val"]["map"] < 0.8 < 0.95 < metrics(tmp_path / "all")["val"]["map"]
    assert "names band 7" in cli(*arguments, "encoder.bands=[7]", status=1).err
    model = mlx.load("all")
    assert (
        model.predict(["0.tif"])
        == model.predict([tifffile.imread("0.tif")])
        == [sorted(lines[1].split(",")[1].split("|"))]
    )
    assert export(model, "m.onnx").largest_difference < 1e-4
    with pytest.raises(MlxError, match="has 3 bands, but the model takes 6"):
        model.predict([Image.new("RGB", (8, 8))])


def test_a_model_of_8_bit_images_refuses_deeper_ones(tmp_path):
    encoder = build("cnn").fit(samples.dataset("image", 6).inputs)
    for name in ("12-bit.png", "bands.tif"):
        WRITERS[name][1](tmp_path / name, np.ones((8, 8, WRITERS[name][0]), np.uint16))
    with pytest.raises(MlxError, match=r"12-bit\.png: has uint16 pixels"):
        encoder.prepare(as_inputs([tmp_path / "12-bit.png"])).batch(ROWS[:1])
    with pytest.raises(MlxError, match=r"bands\.tif: has 13 bands"):
        encoder.prepare(as_inputs([tmp_path / "bands.tif"])).batch(ROWS[:1])
