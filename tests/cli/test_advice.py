"""A setting that a message suggests is pasted through a shell, and must then give the right labels."""

import re
import subprocess

import numpy as np
import pytest
from PIL import Image

SUGGESTION = re.compile(r"'data\.\w+=(?:[^']|'\"'\"')+'|data\.\w+=[^\s;]+")
TWO = {"a": 6, "b": 6}


def table(header, *lines, times=6):
    return {
        "t.csv": header
        + "\n"
        + "".join(f"{line.format(n=2 * n + at)}\n" for n in range(times) for at, line in enumerate(lines))
    }


@pytest.mark.parametrize(
    ("files", "given", "setting", "expected"),
    [
        (
            table("text,labels", "t{n},a b", "u{n},a", "v{n},b c", "w{n},b", "x{n},c"),
            [],
            "label_separator",
            {"a": 12, "b": 18, "c": 12},
        ),
        (
            table("text,labels", "t{n},a#b", "u{n},a", "v{n},b#c", "w{n},b", "x{n},c"),
            [],
            "label_separator",
            {"a": 12, "b": 18, "c": 12},
        ),
        (
            table("text,labels", "t{n},a\tb", "u{n},a", "v{n},b\tc", "w{n},b", "x{n},c"),
            [],
            "label_separator",
            {"a": 12, "b": 18, "c": 12},
        ),
        (table("text,labels", 't{n},"a\nb|c"', 'u{n},"b|c"'), [], "label_separator=\\n", {"a": 6, "b|c": 12}),
        (table("text,labels", 't{n},"a;b,c"', 'u{n},"b,c"'), [], "label_separator=;", {"a": 6, "b,c": 12}),
        (
            table('text,"it\'s late, (again)"', "t{n},1", "u{n},0"),
            ["data.labels=it's late, (again)"],
            "labels",
            {"it's late, (again)": 6},
        ),
        (
            table("text,tag 1,tag 2", "t{n},a,b", "u{n},b,", "v{n},a,"),
            ["data.labels=tag 1"],
            "labels",
            {"a": 12, "b": 12},
        ),
        (
            {"t.csv": "text,tags\n" + "t,a\nu,b\n" * 6 + "v,c,a\n"},
            ["data.labels=tags"],
            "labels",
            {"a": 7, "b": 6, "c": 1},
        ),
        (
            {"t.csv": "id,text,labels\n" + "".join(f"{n},t{n},{name}\n" for n in range(6) for name in "ab")},
            [],
            "long=true",
            TWO,
        ),
        (table("text,a,b", "t{n},1,-1", "u{n},0,1"), ["data.labels=[a,b]"], "minus_one", TWO),
        ({"t.csv": 'text,labels\n"t,a\n' + "u,b\n" * 6}, [], "quoting", {"a": 1, "b": 6}),
        ({"t.csv": "text,labels\n" + "café,a\nthé,b\n" * 6}, [], "encoding", TWO),
        (
            table(
                "text,labels", 't{n},"[{{""x"": 1, ""my code"": ""a""}}]"', 'u{n},"[{{""x"": 1, ""my code"": ""b""}}]"'
            ),
            [],
            "labels",
            TWO,
        ),
    ],
)
def test_for_tables(files, given, setting, expected, cli, write):
    write("t.csv", files["t.csv"].encode("cp1252"))
    assert followed(cli, ["data.train=t.csv", "data.text=text", *given], setting) == expected


@pytest.mark.parametrize(
    ("header", "lines", "setting"),
    [
        ("x,my size,labels", ["0.{n},{n},a", "0.{n}5,{n}.5,b", "1.{n},{n}.25,"], "categorical"),
        (
            "x,came in,went out,labels",
            ["0.{n},2024-01-1{n},2024-02-1{n},a", "0.{n}5,2024-03-1{n},2024-04-1{n},b"],
            "date",
        ),
    ],
)
def test_for_columns_of_features(header, lines, setting, cli, write):
    content = table(header, *lines, times=4)["t.csv"] + "2,large,\n" * (setting == "categorical")
    write("t.csv", content)
    assert followed(cli, ["data.train=t.csv"], setting) == {"a": 4, "b": 4}


def test_for_folders_and_arrays(cli, write, tmp_path):
    for shade, name in enumerate(["train/a+b", "train/a", "train/b+c", "train/b", "train/c", "test/a"]):
        (tmp_path / "my set" / name).mkdir(parents=True)
        Image.new("L", (4, 4), shade).save(tmp_path / "my set" / name / "x.png")
    assert len(followed(cli, ["data.train=my set"], "train")) == 5
    assert followed(cli, ["data.train=my set/train"], "label_separator") == {"a": 2, "b": 3, "c": 2}
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((2, 40, 30)))
    write("t.csv", "labels\na\nb\n")
    assert followed(cli, ["data.train=t.csv", "data.series=x.npy"], "channels_last") == {"a": 1, "b": 1}
    for split in ("train", "test"):
        write(f"my shards/{split}-0.csv", f"text,labels\none,{split}\n")
    assert followed(cli, ["data.train=my shards", "data.text=text"], "train") == {"train": 1}


def followed(cli, arguments, setting):
    """Each label's positives, once the message's suggestion for this setting is added to the command."""
    try:
        message = cli("inspect", *arguments).err
    except AssertionError as refusal:
        message = str(refusal).split("\nassert")[0]
    typed = next(found for found in SUGGESTION.findall(message) if f"data.{setting}" in found).rstrip(",")
    pasted = subprocess.run(["sh", "-c", f"printf %s {typed}"], capture_output=True, text=True, check=True).stdout
    kept = [argument for argument in arguments if argument.partition("=")[0] != pasted.partition("=")[0]]
    counts = cli("inspect", *kept, pasted).out.partition("positives")[2].partition("commonest")[0]
    return {name: int(count) for name, count in re.findall(r"(?m)^(\S.*?) +(\d+) +[\d.]+% +\d+ *$", counts)}
