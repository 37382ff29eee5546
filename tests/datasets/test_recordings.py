"""Audio and series as they come: at any rate, in any format, and either way round."""

import numpy as np
import pandas as pd
import pytest
import soundfile

import mlx
from mlx.base.errors import MlxError
from mlx.datasets import as_inputs, schema_of
from tests import samples
from tests.datasets.helpers import read, sets


def tone(rate, pitch=440):
    return 0.5 * np.sin(2 * np.pi * pitch * np.arange(rate // 4) / rate)


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3"])
def test_audio_is_resampled_and_mixed_down(suffix, write, tmp_path):
    soundfile.write(tmp_path / "a.wav", tone(8000), 8000)
    soundfile.write(tmp_path / f"b.{suffix}", np.column_stack([1.5 * tone(44100), 0.5 * tone(44100)]), 44100)
    series = read(write("t.csv", f"file,labels\na.wav,x\nb.{suffix},y\n"), series="file").inputs
    assert (series.rate, series.channels) == (8000, ("0",))
    np.testing.assert_allclose(series.items[1][0, 200:1800], tone(8000)[200:1800], atol=0.03)


def test_a_line_for_each_event(write, tmp_path):
    for pitch, name in enumerate("abc", 1):
        soundfile.write(tmp_path / f"{name}.wav", tone(8000, 100 * pitch), 8000)
    events = "file,onset,offset,event\na.wav,0,1,door\nb.wav,0,1,door\na.wav,1,2,radio\nc.wav,,,\n"
    assert sets(read(write("t.csv", events), series="file", labels="event")) == [{"door", "radio"}, {"door"}, set()]


@pytest.mark.parametrize(
    ("shape", "setting", "channels"),
    [((128, 3), None, 3), ((3, 128), None, 3), ((40, 30), True, 30), ((40, 30), False, 40)],
)
def test_channels_are_told_from_steps(shape, setting, channels, write, tmp_path):
    np.save(tmp_path / "x.npy", array := np.random.default_rng(0).random((2, *shape), np.float32))
    found = read(write("t.csv", "labels\nx\ny\n"), series="x.npy", channels_last=setting)
    expected = array[0] if shape[0] == channels else array[0].T
    for series in (found.inputs, as_inputs(array, schema_of(found)), as_inputs([expected], schema_of(found))):
        np.testing.assert_array_equal(series.items[0], expected)


def steps(name, gap):
    times = np.arange(0, 40, gap)
    return pd.DataFrame({"unit": name, "t": times, "a": np.sin(times / 6), "labels": name})


def test_a_half_rate_series_is_read_the_same_alone_and_among_others(tmp_path):
    usual = pd.concat([steps(name, 1) for name in "abc"])
    usual.to_csv(tmp_path / "t.csv", index=False)
    schema, options = (
        schema_of(read(tmp_path / "t.csv", bag="unit", time="t")),
        mlx.datasets.ReadOptions(bag="unit", time="t"),
    )
    alone, among = (
        as_inputs(frame, schema, options).items[-1] for frame in (steps("h", 2), pd.concat([usual, steps("h", 2)]))
    )
    np.testing.assert_array_equal(alone, among)
    np.testing.assert_allclose(alone[0, :36], np.sin(np.arange(36) / 6), atol=0.03)
    with pytest.raises(MlxError, match="check its unit of time"):
        as_inputs(steps("h", 1).eval("t = 1000 * t"), schema, options)


def test_one_clip_a_folder_and_nothing_are_predicted(cli, tmp_path):
    for row in range(12):
        (folder := tmp_path / "clips" / ["low", "high"][row % 2]).mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / f"{row}.wav", tone(8000, [200, 2000][row % 2] + row), 8000)
    model = mlx.train("clips", epochs=1, encoder={"channels": 4}, out="run", progress=False).model
    soundfile.write(tmp_path / "new.flac", np.column_stack([tone(16000, 201)] * 2), 16000)
    np.save(tmp_path / "new.npy", tone(8000, 201))
    (clip,), (array,) = (mlx.predict(model, name) for name in ("new.flac", "new.npy"))
    assert clip["id"] == "new.flac" and clip["scores"] == pytest.approx(array["scores"], abs=0.02)
    assert len(mlx.predict(model, "clips")) == 12 and model.predict([]) == []


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_bags_are_predicted_a_part_at_a_time(is_shuffled, tmp_path, monkeypatch):
    table = samples.write_table(tmp_path / "t.csv", "bag", 200)
    model = mlx.train(table, bag="id", epochs=1, folds=1, out=tmp_path / "run", progress=False).model
    frame = pd.read_csv(table, dtype={"id": str})
    (frame := frame.sample(frac=1, random_state=0) if is_shuffled else frame).to_csv(table, index=False)
    whole = model.predict_frame(frame)
    monkeypatch.setattr("mlx.datasets.readers.grid.CHUNK_ROWS", 256)
    assert is_shuffled or len(list(mlx.datasets.stream(table, model.reading, model.schema))) > 1
    lines = mlx.predict(model, table)
    assert [line["id"] for line in lines] == whole.index.tolist() == frame["id"].unique().tolist()
    np.testing.assert_allclose([line["scores"]["red"] for line in lines], whole["red"], atol=1e-5)
