"""Bags, windows and series as tokens with a mask."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import signal
from scipy.io import wavfile

import mlx
from mlx.base.settings import Settings
from mlx.datasets import Bags, Dataset, Labels, as_inputs
from mlx.encoders.bag import BagEncoder
from mlx.encoders.instances import encode_instances
from mlx.encoders.series.log_mel import LogMel
from mlx.members.architecture import Architecture
from mlx.training.presets import Best
from mlx.training.problem import Problem
from tests import samples
from tests.encoders.test_encoders import build, encoded
from tests.samples import fit


def long_texts(rows=60):
    """The labels' words come only after the 30 tokens that the tiny model takes."""
    labels = samples.truth(rows)
    texts = [f"{'the ' * (31 + row % 20)}{text}" for row, text in enumerate(samples.raw_inputs("text", labels))]
    return Dataset("long", np.arange(rows), as_inputs(texts), Labels.from_matrix(samples.NAMES, labels))


def test_a_bags_tokens_are_its_instances_each_encoded_alone():
    bags = samples.dataset("bag", 12).inputs
    encoder = BagEncoder(build("mlp")).fit(bags)
    pooled, tokens, mask = encoded(encoder, bags, np.array([4, 1]))
    alone = encoded(encoder.each, bags[4:5].instances, np.arange(bags.sizes[4])).pooled
    torch.testing.assert_close((tokens[0, mask[0]], pooled[0]), (alone, alone.mean(dim=0)))
    assert len(encoder.prepare(bags).batch(np.array([4, 1]))["features"]) == bags.sizes[[4, 1]].sum()


def test_scoring_batches_are_bounded_by_their_instances():
    bags = as_inputs([np.ones((size, 2)) for size in (1, 90, 2, 3, 50, 4)])
    batches = BagEncoder(build("mlp")).fit(bags).prepare(bags).like_lengths(np.arange(6), 64)
    assert [own.tolist() for own in batches] == [[0, 2, 3, 5, 4], [1]]


def test_windows_overlap_and_cover_the_text(tiny_bert, caplog):
    text = " ".join(samples.FILLERS * 10)
    encoder = build("transformer", name=str(tiny_bert), windows=9, max_length=18).fit(as_inputs([text]))
    assert [text[slice(*own)].split() for own in encoder.spans(text)] == [
        text.split()[n : n + 16] for n in (0, 14, 28, 42, 56)
    ]
    with caplog.at_level(logging.INFO):
        build("transformer", name=str(tiny_bert), max_length=17).fit(None).prepare(as_inputs([text]))
    lost = 1 - len(" ".join(text.split()[:15])) / len(text)
    assert f"loses {lost:.0%} of all the text; encoder.windows=N" in caplog.text


def test_recomputing_chunks_gives_the_gradient_of_all_at_once():
    layer, batch = torch.nn.Linear(3, 2), {"x": torch.randn(5, 3), "places": torch.tensor([[0, 1, -1], [2, 3, 4]])}
    losses = (encode_instances(lambda own: layer(own["x"]), batch, size).pooled.square().sum() for size in (2, None))
    torch.testing.assert_close(*(torch.autograd.grad(loss, layer.weight) for loss in losses))


@pytest.mark.parametrize("frozen", [True, False])
def test_windows_learn_what_lies_past_the_first_and_are_exported(frozen, tiny_bert, tmp_path):
    data, encoder = (
        long_texts(),
        {"name": str(tiny_bert), "windows": 8, "max_length": 16, "frozen": frozen, "train_embeddings": not frozen},
    )
    settings = {
        "epochs": 40 if frozen else 12,
        "folds": 1,
        "val_size": 0.4,
        "lr": 0.03,
        "encoder_lr": None if frozen else 0.003,
        "batch_size": 4,
    }
    fitted = fit(data, encoder=encoder, **settings)
    assert fitted.held_out.validation_metrics()[0]["map"] > 0.7
    assert fitted.model.architecture.head.name == "instance"
    assert frozen or mlx.export(fitted.model, tmp_path / "m.onnx", data.inputs).largest_difference < 1e-4


def test_the_preset_reads_as_many_windows_as_there_is_time_for():
    data = replace(long_texts(), inputs=as_inputs(["this is the clause " * 2000] * 60))
    found = [
        Best().sizes(Problem(data, None, 0, Architecture.choose("text"), Settings(minutes=minutes)), None)
        for minutes in (999, 0.5)
    ]
    assert found[0].windows == 128 and 1 < found[1].windows < 128 and found[1].frozen


@pytest.mark.parametrize(("kind", "encoder"), [("text", None), ("text", "frozen"), ("image", "cnn")])
def test_bags_of_texts_and_images(kind, encoder, tiny_bert, tmp_path):
    lines = samples.dataset(kind, 90)
    bags = Bags.of(lines.inputs, np.arange(90) // 2)
    data = Dataset(
        "bags", np.arange(45), bags, Labels.from_matrix(samples.NAMES, lines.labels.dense().reshape(45, 2, 3).max(1))
    )
    encoder = {"name": str(tiny_bert), "frozen": True} if encoder == "frozen" else encoder
    model = fit(data, encoder=encoder, epochs=2, folds=2).model
    model.save(tmp_path / "model")
    lists = [list(lines.inputs.items[:2]), list(lines.inputs.items[2:4])]
    np.testing.assert_allclose(mlx.load(tmp_path).predict_proba(lists), model.predict_proba(bags[:2]), atol=1e-5)
    assert encoder or mlx.export(model, tmp_path / "m.onnx").largest_difference < 1e-4


def test_log_mel_against_scipy():
    audio, mel = np.random.default_rng(0).normal(size=800), LogMel(8000, 12, 101, 40, 1e-4)
    spectrum = signal.ShortTimeFFT(np.hanning(101), 40, 8000).stft(audio, p0=0, p1=20)
    expected = np.log(mel.filters.numpy() @ np.abs(spectrum) ** 2 + 1e-4)
    np.testing.assert_allclose(mel(torch.tensor(audio).float()[None, None])[0], expected, atol=1e-3)


@pytest.fixture
def tones(tmp_path):
    """Each label is a pitch."""
    labels, random = samples.truth(48), np.random.default_rng(0)
    for row, own in enumerate(labels):
        waves = np.sin(2 * np.pi * np.outer([300, 1000, 2500], np.arange(1500 + 20 * row) / 8000))
        wavfile.write(
            tmp_path / f"{row}.wav", 8000, np.float32(0.2 * own @ waves + 0.02 * random.normal(size=waves.shape[1]))
        )
    names = ["|".join(np.array(samples.NAMES)[row > 0]) for row in labels]
    pd.DataFrame({"file": [f"{row}.wav" for row in range(48)], "labels": names}).to_csv(tmp_path / "t.csv", index=False)
    return ["train", "data.train=t.csv", "data.series=file", "trainer.batch_size=4", "out=run"]


def test_audio_goes_through_a_spectrogram(cli, tones):
    cli(*tones, "encoder.channels=8", "trainer.epochs=8", "trainer.averaging=0")
    model = mlx.load("run")
    assert model.encoder.mel and model.schema.rate == 8000
    chosen = np.isin(samples.NAMES, model.predict(["0.wav"])[0])
    assert chosen.tolist() == (samples.truth(48)[0] > 0).tolist()
    cli("export", "model=run", "out=m.onnx")


def test_a_hugging_face_audio_model_by_name(cli, tones, tiny_wav2vec):
    cli(*tones, f"encoder.name={tiny_wav2vec}", "trainer.epochs=1")
    (line,) = mlx.load("run").explain(["0.wav"], "red")
    assert 0 <= line["explanations"]["red"]["parts"][0]["start"] < 1500
    assert "feature extractor" in cli("export", "model=run", "out=m.onnx", status=1).err
