"""Labels as tools export them, and as people spread them over lines and files."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy import nan
from numpy.testing import assert_array_equal
from PIL import Image
from pyarrow import parquet

from mlx import MlxError
from mlx.datasets import ReadOptions, read_splits, schema_of, stream
from mlx.datasets.sources import Sources
from tests.datasets.helpers import read, sets

TEXTS, SETS = ["one", "two", "three"], [{"a", "b"}, {"b"}, set()]


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def csv(*cells):
    return pd.DataFrame({"text": TEXTS[: len(cells)] if len(cells) < 4 else "t", "labels": cells}).to_csv(index=False)


def task(text, *annotations, **extra):
    results = (
        [{"from_name": "labels", "type": "choices", "value": {"choices": names}}] if names else []
        for names in annotations
    )
    return {"id": len(text), "data": {"text": text}, "annotations": [{"result": result, **extra} for result in results]}


def rows(form):
    return [form(text, sorted(names)) for text, names in zip(TEXTS, SETS, strict=True)]


FORMS = {
    "python objects.csv": (
        csv("[{'id': 1, 'name': 'a'}, {'id': 2, 'name': 'b'}]", "[{'id': 2, 'name': 'b'}]", "[]"),
        {},
    ),
    "scored objects.jsonl": (
        jsonl(
            rows(lambda text, names: {"text": text, "labels": [{"label": n, "score": int(n in names)} for n in "ab"]})
        ),
        {},
    ),
    "a field of objects.jsonl": (
        jsonl(rows(lambda text, names: {"text": text, "tags": [{"name": "x", "code": n} for n in names]})),
        {"labels": "tags.code"},
    ),
    "vectors.csv": (csv("[1, 1]", "[0. 1.]", "0 0"), {"label_names": ["a", "b"]}),
    "vectors.jsonl": (
        jsonl(rows(lambda text, names: {"text": text, "labels": ["a" in names, "b" in names]})),
        {"label_names": ["a", "b"]},
    ),
    "label studio.csv": (csv('{"choices": ["a", "b"]}', "b", ""), {}),
    "label studio.json": (json.dumps(rows(task)), {}),
    "label studio by path.json": (
        json.dumps(rows(task)),
        {"text": "data.text", "labels": "annotations.result.value.choices"},
    ),
    "doccano.jsonl": (
        jsonl(rows(lambda text, names: {"text": text, "label": names, "Comments": []})),
        {"labels": "label"},
    ),
    "spans.jsonl": (jsonl(rows(lambda text, names: {"text": text, "labels": [[0, 2, n] for n in names]})), {}),
    "prodigy.jsonl": (
        jsonl(
            [
                *rows(lambda text, names: {"text": text, "accept": names, "answer": "accept"}),
                {"text": "no", "accept": [], "answer": "ignore"},
            ]
        ),
        {"labels": "accept"},
    ),
    "nested.jsonl": (jsonl(rows(lambda text, names: {"doc": {"text": text}, "meta": {"x": {"labels": names}}})), {}),
    "fasttext.txt": ("__label__a __label__b one\ntwo __label__b\nthree\n", {"text": None}),
    "tags.csv": (csv("<a><b>", "<b>", ""), {}),
    "long.csv": ("text,labels\none,a\ntwo,b\none,b\nthree,\n", {"long": True}),
    "long with line ids.csv": ("id,text,labels\n1,one,a\n2,two,b\n3,one,b\n4,three,\n", {"long": True}),
    "trimmed.tsv": ("text\tlabels\none\ta,b\ntwo\tb\nthree\n", {}),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_rows(name, write):
    content, options = FORMS[name]
    train = read(path := write(name, content), **{"text": "text"} | options)
    for dataset in (train, read(path, "test", train, **{"text": "text"} | options)):
        assert (list(dataset.inputs.items), sets(dataset), dataset.labels.unknown.nnz) == (TEXTS, SETS, 0)


@pytest.mark.parametrize("kind", ["Sequence", "List", None])
def test_hugging_face_parquet_has_its_names(kind, tmp_path):
    names = {"_type": "ClassLabel", "names": ["b", "a", "unused"]}
    features = {"labels": {"_type": kind, "feature": names} if kind else names}
    table = pa.table({"text": [b"one", "café".encode()], "labels": [[1, 0], []] if kind else [1, -1]})
    parquet.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}),
        tmp_path / "t.parquet",
    )
    dataset = read(tmp_path / "t.parquet", text="text")
    assert (dataset.labels.names, list(dataset.inputs.items)) == (["b", "a", "unused"], ["one", "café"])
    assert_array_equal(dataset.labels.dense(), [[1, 1, 0], [0, 0, 0]] if kind else [[0, 1, 0], [nan] * 3])


def test_what_annotators_left_open_is_unknown(write, caplog):
    tasks = [task("one", ["a", "b"], ["b"]), task("two"), task("three", ["a"], was_cancelled=True), task("four", [])]
    found = read(write("t.json", json.dumps(tasks)), text="text").labels.dense()
    assert_array_equal(found, [[nan, 1], [nan, nan], [nan, nan], [0, 0]])
    assert "disagree on 1 labels" in caplog.text
    path = write(
        "spacy.jsonl", jsonl([{"text": "one", "cats": {"a": 1.0, "b": 0.0}}, {"text": "two", "cats": {"b": 1.0}}])
    )
    assert_array_equal(read(path, text="text", labels="cats").labels.dense(), [[1, 0], [nan, 1]])
    assert_array_equal(read(path, text="text", labels="cats", blank="negative").labels.dense(), [[1, 0], [0, 1]])
    asked = [
        {"text": "t", "label": n, "answer": answer, "_task_hash": 1} for n, answer in [("a", "accept"), ("b", "reject")]
    ]
    assert_array_equal(
        read(write("p.jsonl", jsonl(asked)), text="text", labels="label").labels.dense(), [[1, nan], [nan, 0]]
    )


@pytest.mark.parametrize(
    "cells", [("001.0", "250", "250.0", "250.00"), ("001.0|250", "250.0|250.00"), ("[001.0, 250]", "[250.0, 250.00]")]
)
def test_a_name_never_changes(cells, write):
    assert sorted(read(write("t.csv", csv(*cells)), text="text").labels.names) == ["001.0", "250", "250.0", "250.00"]


def test_ids_that_pandas_wrote_as_floats_still_find_their_labels(write):
    train = read(write("train.csv", csv("2", "3")), text="text")
    assert sets(read(write("test.csv", csv("3.0", "")), "test", train, text="text")) == [{"3"}, set()]
    assert sets(read(write("ids.csv", csv("1.0", "")), text="text", label_names=["a", "b"])) == [{"b"}, set()]


MEANINGS = {"positive": 1, "negative": 0, "unknown": nan}


@pytest.mark.parametrize("minus_one", MEANINGS)
@pytest.mark.parametrize("zero", MEANINGS)
@pytest.mark.parametrize("blank", MEANINGS)
def test_minus_one_zero_and_blank_each_mean_what_they_are_told(minus_one, zero, blank, write):
    path = write("t.csv", "x,a\n1,1\n2,-1\n3,0\n4,\n5,?\n")
    found = read(path, labels=["a"], minus_one=minus_one, zero=zero, blank=blank).labels.dense()[:, 0]
    assert_array_equal(found, [1, MEANINGS[minus_one], MEANINGS[zero], MEANINGS[blank], nan])


def test_an_empty_list_can_be_told_to_be_unknown(write):
    assert_array_equal(
        read(write("t.csv", csv("a", "", "[]")), text="text", blank="unknown").labels.dense(), [[1], [nan], [0]]
    )


def test_known_names_keep_their_separators(write, caplog):
    names = ["Price", "Support (chat, phone)", "Docs, guides"]
    path = write("t.csv", csv("Price, Support (chat, phone)", "Docs, guides, Price"))
    train = read(path, text="text", label_names=names)
    assert sets(train) == sets(read(path, "test", train, text="text")) == [set(names[:2]), {names[0], names[2]}]
    assert not caplog.text


@pytest.mark.parametrize(
    ("cells", "advice"),
    [
        (["Price, Support (chat, phone)", "Price"], "data.label_names="),
        (["Docs, guides", "Price, Docs, guides", "Price"] * 3, "data.label_names="),
        (["a#b", "a", "b", "b#c", "c"], "'data.label_separator=#'"),
        (["a / b", "a / c", "b / c", "a / b / c"], "'data.label_separator= / '"),
        ([f"{row}x{row * 7}" for row in range(30)], "30 labels for 30 rows"),
        (["Dramas, TV Dramas", "TV Shows", "Sci-Fi & Fantasy, Dramas", "grain/wheat", "grain"], None),
    ],
)
def test_names_that_look_like_fragments_are_pointed_out(cells, advice, write, caplog):
    read(write("t.csv", csv(*cells)), text="text")
    assert advice in caplog.text if advice else not caplog.text


def test_a_line_for_each_item_and_label_with_its_value(write, caplog):
    lines = "id,text,tag,value\n7,one,a,1\n7,one,b,0\n8,two,b,yes\n9,three,a,1\n9,three,a,0\n"
    options = {"text": "text", "labels": "tag", "long": True, "label_value": "value"}
    dataset = read(write("t.csv", lines), **options)
    assert list(dataset.ids) == ["7", "8", "9"]
    assert_array_equal(dataset.labels.dense(), [[1, 0], [nan, 1], [nan, nan]])
    assert "line 5" in caplog.text
    with pytest.raises(MlxError, match=r"line 3, column 'text'.*same id"):
        read(write("t.csv", lines.replace("7,one,b", "7,other,b")), **options)
    with pytest.raises(MlxError, match=r"data\.long=true"):
        read_splits(write("t.csv", lines), None, None, ReadOptions(text="text", labels="tag"))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("id,a,b\nz,0,0\ny,0,1\nx,1,1\n", {}),
        ("id,a,b\nz,0,0\ny,0,1\nx,1,1\n", {"labels": ["a", "b"]}),
        ("id,tags\nz,\ny,b\nx,a|b\n", {}),
        ("id,tag\nx,a\nx,b\ny,b\n", {"long": True, "blank": "negative"}),
    ],
)
def test_labels_in_a_file_of_their_own(content, options, write):
    rows, labels = write("t.csv", "id,text\nx,one\ny,two\nz,three\n"), write("labels.csv", content)
    splits = Sources.of(
        {"train": rows, "train_labels": labels, "test": rows, "test_labels": labels, "text": "text", **options}
    ).splits()
    assert sets(splits.train) == sets(splits.test) == SETS
    assert not splits.train.labels.unknown.nnz


def test_a_join_names_what_does_not_match(write, caplog):
    def joined(content):
        rows = write("t.csv", "id,text\nx,one\ny,two\n")
        return Sources.of({"train": rows, "train_labels": write("labels.csv", content), "text": "text"}).splits().train

    assert_array_equal(joined("id,labels\nx,a\nq,a\n").labels.dense(), [[1], [nan]])
    assert "lacks 1 ids, such as y" in caplog.text and "1 of its 2 ids have no row" in caplog.text
    for content, cause in [
        ("id,labels\n1,a\n", "no id in column 'id'"),
        ("id,labels\nx,a\nx,b\n", "line 3.*data.long"),
    ]:
        with pytest.raises(MlxError, match=cause):
            joined(content)


@pytest.mark.parametrize(
    "setting", ["data.train=[parts/0.csv,parts/1.jsonl]", "data.train=parts/*.*", "data.train=parts"]
)
def test_several_files_are_one(setting, cli, write):
    write("parts/0.csv", "x,labels\n1,a\n2,a|b\n")
    write("parts/1.jsonl", jsonl([{"labels": "c", "X": 3}]))
    write("parts/_SUCCESS", "")
    cli("train", setting, "trainer.epochs=1", "out=run")
    found = cli("predict", "model=run", setting.replace("train", "input")).out.splitlines()
    assert [(line["id"], list(line["scores"])) for line in map(json.loads, found)] == [
        (row, list("abc")) for row in range(3)
    ]


def test_shards_keep_their_places_and_their_own_images(write, tmp_path):
    for folder in ("red", "blue"):
        write(f"{folder}/t.csv", "image,labels\n0.png,a\n")
        Image.new("RGB", (2, 2), folder).save(tmp_path / folder / "0.png")
    assert [item.parent.name for item in read(tmp_path / "*/t.csv", image="image").inputs.items] == ["blue", "red"]
    first = write("0.csv", "x,labels\n1,a\n2,a\n")
    for content, cause in [
        ("x,labels\nmany,a\n", r"1\.csv, line 2, column 'x'"),
        ("y,labels\n1,a\n", "differs from.*x, y"),
    ]:
        with pytest.raises(MlxError, match=cause):
            read([first, write("1.csv", content)])
    for name in ("train-0.csv", "test-0.csv"):
        write(f"hub/{name}", "x,labels\n1,a\n")
    with pytest.raises(MlxError, match="splits test, train"):
        read(tmp_path / "hub")
    sparse = read([write("0.svm", "0 1:1\n"), write("1.svm", "2 3:1\n")])
    assert (sets(sparse), sparse.inputs.numbers.toarray().tolist(), list(sparse.ids)) == (
        [{"0"}, {"2"}],
        [[1, 0, 0], [0, 0, 1]],
        [0, 1],
    )


def test_a_split_column(cli, write, tmp_path):
    words = ["train", "TRAIN", "dev", "test", "Train", "validation"] * 4
    path = write(
        "t.csv",
        "x,part,labels\n" + "".join(f"{row % 5}.{row},{word},{'ab'[row % 2]}\n" for row, word in enumerate(words)),
    )
    splits = read_splits(path, None, None, ReadOptions(split="part"))
    assert [list(split.ids[:2]) for split in (splits.train, splits.val, splits.test)] == [[0, 1], [2, 5], [3, 9]]
    assert splits.train.inputs.columns == ["x"]
    assert sum(map(len, stream(path, ReadOptions(split="part"), schema_of(splits.train)))) == 24
    cli("train", "data.train=t.csv", "data.split=part", "trainer.epochs=1", "out=run")
    cli("evaluate", "model=run", "data.test=t.csv", "out=again")
    assert json.loads((tmp_path / "again/metrics.json").read_text())["test"]["rows"] == 4
    with pytest.raises(MlxError, match="line 3, column 'part': 'holdout' is not a split"):
        read(write("bad.csv", "x,part,labels\n1,train,a\n2,holdout,a\n"), split="part")


def test_a_list_of_attributes_as_celeba_has_it(write, tmp_path):
    path = write("list_attr.txt", "2\nHat Scarf \n1.png -1  1\n2.png  1  1\n")
    for name in ("1.png", "2.png"):
        Image.new("RGB", (2, 2)).save(tmp_path / name)
    assert (sets(dataset := read(path)), list(dataset.ids)) == ([{"Scarf"}, {"Hat", "Scarf"}], ["1.png", "2.png"])


def test_what_complete_writes_reads_back(cli, write):
    write(
        "t.csv",
        "id,x,=a,-b\n"
        + "".join(f"@{row},{row % 7}.{row},{row % 2},{'' if row < 3 else row // 10}\n" for row in range(20)),
    )
    cli("train", "data.train=t.csv", "data.labels=[=a,-b]", "trainer.epochs=1", "out=run")
    cli("complete", "model=run", "data.input=t.csv", "out=filled.csv")
    data = {"train": "t.csv", "train_labels": "filled.csv", "labels": ["=a", "-b"]}
    train = Sources.of(data).splits().train
    assert (train.labels.names, train.labels.unknown.nnz, train.inputs.columns) == (["=a", "-b"], 0, ["x"])
    assert_array_equal(train.labels.dense()[3:], np.array([[row % 2, row // 10] for row in range(3, 20)]))
