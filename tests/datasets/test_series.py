"""Every way to write series gives the same series."""

import numpy as np
import pandas as pd
import pytest
from scipy.io import wavfile

from mlx import MlxError
from mlx.datasets import as_inputs, schema_of
from tests.datasets.helpers import read

ARRAY = np.array([[[1, 2, 3], [4, np.nan, 6]], [[7, 8, 9], [0, 1, 2]]], np.float32)
LONG = "unit,t,a,b,labels\nm,1.0,3,6,x\nm,0,1,4,x\nm,0.5,2,,x\nn,5,7,0,y\nn,5.5,8,1,y\nn,6,9,2,y\n"
FILES = "file,labels\n0.{0},x\n1.{0},y\n"


def test_each_layout_gives_the_same_series(write, tmp_path):
    np.savez(tmp_path / "all.npz", x=ARRAY, ids=[1, 2])
    for row, values in enumerate(ARRAY):
        np.save(tmp_path / f"{row}.npy", values)
        pd.DataFrame(values.T, columns=["a", "b"])[["a", "b"][:: 1 - 2 * row]].to_csv(
            tmp_path / f"{row}.csv", index=False
        )
    nested = pd.DataFrame({"s": ARRAY.tolist(), "labels": ["x", "y"]})
    nested.to_parquet(tmp_path / "nested.parquet")
    found = [
        read(write("labels.csv", "labels\nx\ny\n"), series="all.npz"),
        read(write("npy.csv", FILES.format("npy")), series="file"),
        read(write("csv.csv", FILES.format("csv")), series="file"),
        read(write("nested.jsonl", nested.to_json(orient="records", lines=True)), series="s"),
        read(tmp_path / "nested.parquet", series="s"),
        read(write("long.csv", LONG), bag="unit", time="t"),
    ]
    for inputs in [*(dataset.inputs for dataset in found), as_inputs(ARRAY)]:
        np.testing.assert_array_equal(np.stack(inputs.items), ARRAY)
    assert (found[-1].inputs.channels, found[-1].inputs.rate, found[-1].ids.tolist()) == (("a", "b"), 2, ["m", "n"])


def test_a_file_of_steps_as_a_spreadsheet_saves_it(write):
    write("0.csv", "\ufeffa;b;\r\n1;4;\r\n2;;\r\n3;6;\r\n;;\r\n")
    inputs = read(write("t.csv", "file,labels\n0.csv,x\n"), series="file").inputs
    np.testing.assert_array_equal(inputs.items[0], ARRAY[0])
    assert inputs.channels == ("a", "b")


def test_a_step_without_a_line_is_missing(write):
    days = "".join(f"m,2024-01-0{day},{day},x\n" for day in (1, 2, 3, 5))
    (values,) = read(write("long.csv", "unit,t,a,labels\n" + days), bag="unit", time="t").inputs.items
    np.testing.assert_array_equal(values, [[1, 2, 3, np.nan, 5]])


@pytest.mark.parametrize("samples", [np.int16([0, 2**14]), np.uint8([128, 192]), np.float32([0, 0.5])])
def test_audio_of_any_depth_lies_between_minus_one_and_one(samples, write, tmp_path):
    wavfile.write(tmp_path / "0.wav", 8000, samples)
    inputs = read(write("t.csv", "file,labels\n0.wav,x\n"), series="file").inputs
    assert (inputs.items[0].tolist(), inputs.rate) == ([[0, 0.5]], 8000)


def test_channels_are_held_to_the_models(write):
    schema = schema_of(read(write("long.csv", LONG), bag="unit", time="t"))
    np.testing.assert_array_equal(as_inputs([{"b": [1, 2], "a": [3, 4]}], schema).items[0], [[3, 4], [1, 2]])
    with pytest.raises(MlxError, match=r"inputs\[1\]: has 1 channels, but the model has 2"):
        as_inputs([ARRAY[0], ARRAY[0, :1]], schema)
    with pytest.raises(MlxError, match="has the channels a, c"):
        as_inputs([{"a": [1], "c": [2]}], schema)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("labels\nx\ny\nx\n", {"series": "all.npy"}, "has 2 series, but .* has 3 rows; row 3"),
        ("file,labels\nabsent.npy,x\n", {"series": "file"}, "line 2.*absent.npy"),
        ("file,labels\ncut.wav,x\n", {"series": "file"}, "line 2.*not a whole WAV"),
        ("file,labels\nwords.csv,x\n", {"series": "file"}, "words.csv, line 3, column 'a': 'high' is not a number"),
        ('file,labels\n"[[1,2],[3]]",x\n', {"series": "file"}, "line 2.*equally long"),
        (LONG + "n,6,1,1,y\n", {"bag": "unit", "time": "t"}, "series 'n': has two lines for the same time"),
        (LONG + "n,noon,1,1,y\n", {"bag": "unit", "time": "t"}, "line 8.*'noon' is not a time"),
        (LONG, {"time": "t"}, "data.time needs data.bag"),
    ],
)
def test_errors_name_the_place(content, options, message, write, tmp_path):
    np.save(tmp_path / "all.npy", ARRAY)
    wavfile.write(tmp_path / "whole.wav", 8000, np.zeros(100, np.int16))
    write("cut.wav", (tmp_path / "whole.wav").read_bytes()[:100])
    write("words.csv", "a\n1\nhigh\n")
    with pytest.raises(MlxError, match=message):
        read(write("t.csv", content), **options)
