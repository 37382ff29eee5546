"""What labelling tools write."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from mlx.base.errors import MlxError
from tests.datasets.helpers import read, sets, splits

# Each row's answers, with their statuses.
ANSWERS = [
    [(["a", "b"], "submitted"), (["a"], "submitted")],
    [(["b"], "submitted"), (["a"], "discarded")],
    [(["a"], "draft")],
    [],
]
SETTLED = [[1, np.nan], [0, 1], [np.nan, np.nan], [np.nan, np.nan]]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
@pytest.mark.parametrize("column", ["topics", "topics.responses"])
def test_only_submitted_answers_count_and_a_disputed_label_is_unknown(column, suffix, tmp_path):
    cells = [[{"user_id": "u", "value": names, "status": status} for names, status in row] for row in ANSWERS]
    frame = pd.DataFrame({"text": list("wxyz"), "topics": cells})
    if column != "topics":
        frame[column] = [[names for names, _ in row] or None for row in ANSWERS]
        frame[f"{column}.status"] = [[status for _, status in row] or None for row in ANSWERS]
    path = tmp_path / f"t.{suffix}"
    frame.to_json(path, orient="records", lines=True) if suffix == "jsonl" else getattr(frame, f"to_{suffix}")(path)
    np.testing.assert_array_equal(read(path, text="text", labels=column).labels.dense(), SETTLED)


def test_a_line_for_each_annotation(write):
    table = "id,annotation_id,annotator,text,labels\n1,1,ann,w,a;b\n1,2,bo,w,a\n2,3,ann,x,b\n"
    np.testing.assert_array_equal(read(write("t.csv", table), text="text").labels.dense(), SETTLED[:2])


def test_class_maps(write):
    rows = [
        {"job": [1, 0], "job-metadata": {"class-map": {"0": "a", "1": "b"}}},
        {"job": {"annotations": [{"class_id": 1}]}, "job-metadata": {"class-map": {"1": "b"}}},
        {"job": 0, "job-metadata": {"class-name": "a"}},
        {"job-metadata": {"failure-reason": "expired"}},
    ]
    manifest = write("output.manifest", "".join(json.dumps({"source": "t"} | row) + "\n" for row in rows))
    labels = read(manifest, text="source", labels="job").labels
    assert labels.names == ["a", "b"]
    np.testing.assert_array_equal(labels.dense(), [[1, 1], [0, 1], [1, 0], [np.nan, np.nan]])


def pictures(folder, *names):
    for shade, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), shade).save(folder / name)


@pytest.mark.parametrize("named", ["", "data.yaml"])
def test_yolo_with_its_splits(named, write, tmp_path):
    pictures(tmp_path, "train/images/a.png", "train/images/b.png", "valid/images/c.png")
    write("train/labels/a.txt", "1 0.5 0.5 0.1 0.1\n0 0.1 0.1 0.2 0.1 0.2 0.2\n")
    write("valid/labels/c.txt", "1 0.5 0.5 0.1 0.1")
    write("data.yaml", "train: ../train/images\nval: ../valid/images\nnames:\n  0: rust\n  1: dent\n")
    found = splits(tmp_path / named)
    assert (sets(found.train), sets(found.val)) == ([{"rust", "dent"}, set()], [{"dent"}])
    assert sets(splits(tmp_path / "valid/images").train) == [{"dent"}]


def test_yolo_refusals(write, tmp_path):
    pictures(tmp_path, "a.png")
    write("classes.txt", "rust\n")
    write("a.txt", "3 0.5 0.5 0.1 0.1\n")
    with pytest.raises(MlxError, match=r"a\.txt: '3' is not in data\.label_names"):
        read(tmp_path)
    write("a.txt", "0 0.5 0.5 0.1 0.1\nrust\n")
    with pytest.raises(MlxError, match=r"a\.txt, line 2"):
        read(tmp_path)


def test_cvat_with_tags_shapes_and_subsets(write, tmp_path):
    pictures(tmp_path, "images/Train/a.png", "images/Train/b.png", "images/Test/c.png")
    images = '<image name="a.png" subset="Train"><tag label="rust"/><box label="dent"/></image>'
    images += '<image name="b.png" subset="Train"/><image name="c.png" subset="Test"><polygon label="dent"/></image>'
    write("annotations.xml", f"<annotations>{images}</annotations>")
    found = splits(tmp_path)
    assert (sets(found.train), sets(found.test)) == ([{"rust", "dent"}, set()], [{"dent"}])
