"""Large sets: workers, files that are checked as they are read, and inputs past memory."""

import json
import multiprocessing
import signal
import time
from importlib import import_module

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

from mlx.datasets import ReadOptions, read
from mlx.datasets.modalities import image
from mlx.datasets.parsing import spill
from mlx.encoders.image.batches import Pixels
from mlx.members.neural.loop import Loop
from tests import samples
from tests.cli.test_commands import lines, metrics
from tests.encoders.test_encoders import build
from tests.training.test_loop import Recorder, trained
from tests.training.test_resume import signal_at, weights

QUICK = ["trainer.epochs=3", "trainer.batch_size=8", "trainer.device=cpu", "trainer.precision=fp32"]
IMAGES = ["train", "data.train=t.csv", *samples.OVERRIDES["image"], "encoder.augment=[flip,crop]", *QUICK]


@pytest.fixture
def large(tmp_path, monkeypatch):
    """A table of 60 images, which count as too many to check beforehand."""
    monkeypatch.setattr(image, "MOST_CHECKED_FIRST", 20)
    monkeypatch.setattr("mlx.datasets.modalities.image_copies._MOST_DECODED_IMAGES", 20)
    return samples.write_table(tmp_path / "t.csv", "image", 60)


def test_workers_and_the_cache_change_nothing_even_across_a_resume(large, cli, tmp_path, monkeypatch):
    arguments = [*IMAGES, "encoder.augment=[flip,crop,colour,cutmix]", "trainer.folds=2", "trainer.head_first=0.2"]
    cli(*arguments, "trainer.cache_gb=0", "out=unbroken")
    signal_at(monkeypatch, 6, signal.SIGTERM)
    cli(*arguments, "trainer.workers=4", "out=run", status=128 + signal.SIGTERM)
    cli("train", "resume=true", "out=run", "trainer.workers=1")
    assert weights(tmp_path / "run") == weights(tmp_path / "unbroken")
    assert multiprocessing.active_children() == []


def test_no_image_of_a_large_set_is_decoded_before_the_first_step(large, cli, monkeypatch):
    opened, before_steps, open_image, step = [], [], Image.open, Loop.step
    monkeypatch.setattr(Image, "open", lambda *given, **options: opened.append(given) or open_image(*given, **options))
    monkeypatch.setattr(Loop, "step", lambda *given: before_steps.append(len(opened)) or step(*given))
    cli(*IMAGES)
    assert (before_steps[0], before_steps[-1]) == (8, 60)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("is_held_out", [False, True])
def test_a_bad_image_in_a_large_set_loses_nothing(is_held_out, workers, large, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(
        import_module("mlx.training.rows"), "assign_folds", lambda train, *_: (np.arange(len(train)) < 12) - 1
    )
    cli(*IMAGES, "out=unbroken")
    bad = tmp_path / ("t3.png" if is_held_out else "t31.png")
    whole = bad.read_bytes()
    bad.write_bytes(whole[:60])
    message = cli(*IMAGES, f"trainer.workers={workers}", "out=run", status=1).err
    assert bad.name in message and "saved up to here" in message and "Traceback" not in message
    bad.write_bytes(whole)
    assert "Resuming after step" in cli("train", "resume=true", "out=run").out
    assert weights(tmp_path / "run") == weights(tmp_path / "unbroken")


@pytest.mark.parametrize(
    "extra", [["trainer.workers=2"], ["encoder=hf_vision", "encoder.frozen=true"]], ids=["tuned", "frozen"]
)
def test_a_skipped_images_labels_count_for_nothing(extra, large, cli, tmp_path, tiny_dino, monkeypatch):
    monkeypatch.setattr(import_module("mlx.training.rows"), "assign_folds", lambda train, *_: np.arange(len(train)) % 2)
    monkeypatch.setattr("mlx.datasets.Labels.priors", lambda self: np.full(3, 0.5))
    for row in (3, 30):
        (tmp_path / f"t{row}.png").write_bytes(b"not found %d" % row)
    arguments = [*IMAGES, *extra, "trainer.folds=2", "data.unreadable=skip"]
    arguments += [f"encoder.name={tiny_dino}"] * ("encoder=hf_vision" in extra)
    warnings = cli(*arguments, "data.id=image", "data.ignore=[id]", "out=first").err
    assert "skipped t30.png: cannot be read" in warnings and "inputs of 2 rows: t3.png, t30.png" in warnings
    table = pd.read_csv(large, dtype=str, keep_default_na=False)
    table.loc[[3, 30], "labels"] = ["", "red|green|blue"]
    table.to_csv(large, index=False)
    cli(*arguments, "out=second")
    assert weights(tmp_path / "first") == weights(tmp_path / "second")
    assert metrics(tmp_path / "first")["val"]["map"] == metrics(tmp_path / "second")["val"]["map"]


def test_a_frozen_encoder_does_not_start_on_a_set_with_a_bad_image(large, cli, tmp_path, tiny_dino, monkeypatch):
    (tmp_path / "t59.png").write_bytes(b"not found")
    monkeypatch.delattr(Pixels, "batch")
    frozen = ["encoder=hf_vision", f"encoder.name={tiny_dino}", "encoder.frozen=true"]
    assert "t59.png: cannot be read" in cli(*IMAGES, *frozen, status=1).err


def test_among_several_inputs_a_skipped_image_is_a_missing_one(cli, tmp_path, monkeypatch):
    samples.write_table(tmp_path / "t.csv", "combined", 60)
    (tmp_path / "t5.png").write_bytes(b"not found")
    monkeypatch.setattr(image, "MOST_CHECKED_FIRST", 20)
    arguments = ["train", "data.train=t.csv", *samples.OVERRIDES["combined"], *QUICK, "data.unreadable=skip"]
    assert "inputs of 1 rows" in cli(*arguments).err
    assert "several inputs" in cli(*arguments, "image_encoder.augment=[mixup]", status=1).err


def test_copies_among_very_many_files_share_a_fold(large, cli, tmp_path):
    samples.write_table(tmp_path / "new.csv", "image", 10, seed=1)
    for copy in ("new4.png", *(f"t{row}.png" for row in range(5))):
        (tmp_path / copy).write_bytes((tmp_path / "t40.png").read_bytes())
    cli(*IMAGES, "data.test=new.csv", "out=run")
    folds = json.loads((tmp_path / "run/splits.json").read_text())["held_out_in_fold"]
    assert {folds[row] for row in range(5)} == {folds[40]}
    assert metrics(tmp_path / "run")["test"]["learned_rows"] == (folds[40] < 0)


def test_the_share_of_time_spent_waiting_for_data(monkeypatch):
    batch, shares = Pixels.batch, []
    for seconds in (0, 0.1):
        monkeypatch.setattr(Pixels, "batch", lambda *given, seconds=seconds: time.sleep(seconds) or batch(*given))
        trained(samples.dataset("image"), encoder="cnn", epochs=1, listener=(seen := Recorder()))
        shares.append(seen.figures[-1]["throughput/share_waiting_for_data"])
    assert 0 < shares[0] < shares[1] < 1


@pytest.mark.parametrize("in_memory_bytes", [1 << 28, 0], ids=["in memory", "mapped"])
def test_parquet_shards_with_embedded_images(in_memory_bytes, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", in_memory_bytes)
    table = pd.read_csv(samples.write_table(tmp_path / "t.csv", "image", 40), keep_default_na=False).drop(columns="id")
    table["image"] = [{"bytes": (tmp_path / name).read_bytes(), "path": name} for name in table["image"]]
    (tmp_path / "shards").mkdir()
    for start in (0, 20):
        table[start : start + 20].to_parquet(tmp_path / f"shards/{start:02}.parquet", index=False)
    cli(*IMAGES, "out=files")
    cli(*IMAGES, "data.train=shards", "trainer.workers=1", "out=embedded")
    assert weights(tmp_path / "embedded") == weights(tmp_path / "files")
    cli("predict", "model=embedded", "data.input=shards", "out=tags.jsonl")
    assert [line["id"] for line in lines(tmp_path / "tags.jsonl")] == [f"t{row}.png" for row in range(40)]

    table.assign(
        image=[cell["bytes"][: 60 if row == 2 else None] for row, cell in enumerate(table["image"])]
    ).to_parquet("bad.parquet")
    message = cli(*IMAGES, "data.train=bad.parquet", status=1).err
    assert "bad.parquet, row 3, column 'image': cannot be read" in message and len(message) < 300


def test_texts_and_tokens_past_memory_are_mapped_and_train_alike(cli, tmp_path, tiny_bert, monkeypatch):
    table = pd.read_csv(samples.write_table(tmp_path / "t.csv", "text", 60), keep_default_na=False)
    table.loc[[1, 2], "text"] = ["", "red\r\nboat"]
    table.assign(text=table["text"] + " " * 5000, part=["train", "train", "test"] * 20).to_csv("t.csv", index=False)
    arguments = ["train", "data.train=t.csv", "data.text=text", "data.split=part", *QUICK]
    for name, limit in [("memory", 1 << 28), ("mapped", 0)]:
        monkeypatch.setattr(spill, "IN_MEMORY_BYTES", limit)
        assert (
            "line 3, column 'text': the text is empty"
            in cli(*arguments, f"encoder.name={tiny_bert}", f"out={name}").err
        )
    assert weights(tmp_path / "mapped") == weights(tmp_path / "memory")
    assert len({(tmp_path / name / "splits.json").read_text() for name in ("mapped", "memory")}) == 1

    before = pa.total_allocated_bytes()
    texts = read("t.csv", ReadOptions(text="text")).inputs
    tokens = build("transformer", name=str(tiny_bert)).fit(texts).prepare(texts)
    assert pa.total_allocated_bytes() - before < min(tokens.rows.nbytes, 60 * 5000)
    assert list(texts[:1].joined(texts[2:3]).items) == [table["text"][0] + " " * 5000, "red\nboat" + " " * 5000]
