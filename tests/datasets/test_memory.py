import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from scipy import sparse

from mlx import MlxError
from mlx.datasets import ReadOptions, Schema, as_inputs, as_labels

SCHEMA = Schema("features", ["a"], ["x", "y"])
ROWS = [[1.0, 2.0], [3.0, np.nan]]


@pytest.mark.parametrize(
    "values",
    [
        ROWS,
        [[1, 2], [3, None]],
        np.array(ROWS),
        sparse.coo_matrix(ROWS),
        pd.DataFrame(ROWS),
        pd.DataFrame(ROWS, columns=["x", "y"])[["y", "x"]],
        [{"y": 2, "x": 1}, {"x": 3}],
    ],
)
def test_features_in_any_container(values):
    matrix = as_inputs(values, SCHEMA).numbers
    assert sparse.issparse(matrix) == sparse.issparse(values)
    assert_array_equal(matrix.toarray() if sparse.issparse(matrix) else matrix, ROWS)


def test_texts_and_images(tmp_path):
    image = Image.new("RGB", (2, 2))
    image.save(tmp_path / "p.png")
    assert as_inputs(pd.Series(["one", "two"])).kind == "text"
    assert {as_inputs([item]).kind for item in (image, tmp_path / "p.png", str(tmp_path / "p.png"))} == {"image"}
    assert list(as_inputs(pd.DataFrame({"text": ["hi"]}), Schema("text", ["a"])).items) == ["hi"]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([[1, 2, 3]], "3 columns"),
        ([1, 2], "rows, columns"),
        ("text", "list of rows"),
        ([[1, np.inf]], "infinite"),
        ([[1], [1, 2]], "differ"),
    ],
)
def test_bad_inputs(values, cause):
    with pytest.raises(MlxError, match=cause):
        as_inputs(values, SCHEMA)


@pytest.mark.parametrize(
    "values",
    [
        [[1, 0], [1, 1]],
        np.array([[1, -1], [1, 1]]),
        sparse.csr_matrix([[1, 0], [1, 1]]),
        [["a"], ["b", "a"]],
        [{0}, {0, 1}],
        pd.DataFrame({"a": True, "b": [False, True]}),
    ],
)
def test_labels_in_any_container(values):
    assert as_labels(values).dense().tolist() == [[1, 0], [1, 1]]


def test_a_path_or_a_glob_is_read_for_a_model(write):
    first, _ = write("new1.csv", "y,x\n2,1\n"), write("new2.csv", "x,y\n3,\n")
    assert_array_equal(as_inputs(first, SCHEMA).numbers, ROWS[:1])
    assert_array_equal(as_inputs(str(first.parent / "new*.csv"), SCHEMA).numbers, ROWS)
    texts = as_inputs(str(write("t.csv", "body\nhi\n")), Schema("text", ["a"]), ReadOptions(text="body"))
    assert list(texts.items) == ["hi"]
    with pytest.raises(MlxError, match="list of rows"):
        as_inputs(first)


@pytest.mark.parametrize(
    "text", ["nwe.csv", "", "Is [this] urgent?", "~nobody at all", "long " * 2000, "a/" * 3000, "a\0b/*"], ids=len
)
def test_a_text_that_names_no_file_gives_both_readings(text):
    with pytest.raises(MlxError, match=r"no such file.*single text in \[ \]"):
        as_inputs(text, Schema("text", ["a"]))
