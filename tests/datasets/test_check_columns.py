"""The quick check of column names, held to what a real read does."""

import logging
import subprocess
import sys

import pytest

from mlx import MlxError
from mlx.datasets.sources import Sources

HEADER = "key,body,size,town,day,part,meta,labels,a,b\n"
LINE = '{0},word{0},{1},t{1},2024-01-{2:02},train,"{{""x"": {1}}}",l{1},{3},{4}\n'
TABLE = HEADER + "".join(LINE.format(row, row * 7 % 5, row % 28 + 1, row % 2, row // 30) for row in range(60))


def error_of(function):
    try:
        function()
    except MlxError as error:
        return str(error)
    return None


@pytest.mark.parametrize(
    "settings",
    [
        *({key: "bdy"} for key in ("text", "image", "series", "labels", "features", "id", "group", "date", "split")),
        *({key: ["town", "bdy"]} for key in ("text", "features", "categorical", "lists", "ignore", "labels")),
        {"labels": "z*"},
        {"label_value": "bdy"},
        {"text": "bdy", "labels": "tags", "id": "ky"},
        {"header": False},
    ],
    ids=str,
)
def test_a_missing_column_gives_the_error_of_a_real_read(settings, write):
    sources = Sources.of({"train": write("t.csv", TABLE), **settings})
    found = error_of(sources.check_columns)
    assert found and "has no column" in found and found == error_of(sources.splits)


@pytest.mark.parametrize(
    "settings",
    [
        {"text": " BODY", "id": "key", "date": "day", "split": "part", "group": "town"},
        {"text": "body", "labels": ["a", "b"], "group": "none", "date": "none"},
        {"text": "body", "categorical": "unused"},
        {"features": ["meta.x", "s*"]},
    ],
    ids=str,
)
def test_what_a_real_read_accepts_passes_silently(settings, write, caplog):
    sources = Sources.of({"train": write("t.csv", "A title\n\n" + TABLE), **settings})
    with caplog.at_level(logging.INFO):
        sources.check_columns()
        assert not caplog.text
        sources.splits()
        assert "skipped what stands above it" in caplog.text


def test_only_the_first_lines_of_a_lone_csv_file_are_read(write):
    train = write("t.csv", TABLE + "a,short,line\n")
    Sources.of({"train": train, "text": "body"}).check_columns()
    for files in [{"train": None}, {"train": write("t.jsonl", '{"a": 1}')}, {"train": train, "train_labels": train}]:
        Sources.of({**files, "text": "bdy"}).check_columns()


def test_the_import_leaves_out_slow_libraries():
    slow = {"torch", "sklearn", "numba", "scipy.linalg", "scipy.io", "PIL.TiffImagePlugin"}
    code = f"import sys, mlx.datasets.sources; assert not {slow} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
