"""The shapes in which people's files have their labels' names."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import mlx
from mlx.base.errors import MlxError
from tests.datasets.helpers import parents, read, sets, splits

ROWS = [["login"], ["billing", "slow"], ["slow", "login", "billing"], ["billing"], ["slow"], ["login", "slow"]]
EXPECTED = list(map(set, ROWS))


def lines(header, cells_of, separator=","):
    body = (separator.join([f"text number {row}", *cells_of(names)]) for row, names in enumerate(ROWS))
    return "\n".join([*filter(None, [header]), *body]) + "\n"


def padded(filler=""):
    return lambda names: [*names, filler, filler][:3]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("t.csv", lines("text,genre1,genre2,genre3", padded()), {"labels": "genre*"}),
        ("t.csv", lines("text,genre1,genre2,genre3", padded("None")), {"labels": "genre*"}),
        ("t.csv", lines("text,genre1,genre2,genre3", list), {"labels": ["genre1", "genre2", "genre3"]}),
        ("t.csv", lines("text,main,second,third", padded()), {"labels": ["main", "second", "third"]}),
        ("t.csv", lines("text,main,more", lambda names: [names[0], ";".join(names[1:])]), {"labels": ["main", "more"]}),
        ("t.csv", lines("text,Labels,Labels,Labels", padded()), {}),
        ("t.csv", lines("text,Labels,Labels.1,Labels.2", padded()), {"labels": "Labels"}),
        ("t.csv", lines("text,tags,,", padded()), {"labels": "tags"}),
        ("t.tsv", lines("text\ttags", list, "\t"), {"labels": "tags"}),
        ("t.csv", lines("", list), {"header": False, "text": "0", "labels": ["1", "2", "3"]}),
        ("t.csv", lines("", list), {"header": False, "text": "0", "labels": "1"}),
        ("t.csv", lines("text,labels", lambda names: ['"' + "\r\n".join(names) + '"']), {}),
        ("t.csv", lines("text,labels", lambda names: ['"' + ",\n".join(names) + '"']), {}),
        ("t.csv", lines("text,labels", lambda names: [";#".join(names)]), {}),
        ("t.csv", lines("text,labels", lambda names: [";#".join(f"{len(name)};#{name}" for name in names)]), {}),
        ("t.tsv", lines("text\tlabels", lambda names: [", ".join(names)], "\t"), {"label_separator": " "}),
        ("t.txt", "".join(", ".join(f"__label__{name}" for name in names) + " a b\n" for names in ROWS), {}),
        ("t.txt", "".join("".join(f"__label__{name}" for name in names) + " a b\n" for names in ROWS), {}),
    ],
)
def test_every_shape_gives_the_same_labels(name, content, options, write):
    assert sets(read(write(name, content), **{"text": "text"} | options)) == EXPECTED


def test_files_with_different_numbers_of_repeated_headings_are_joined(write):
    first = write("a.csv", "text,Tag,Tag,Sprint,Sprint\none,a,b,1,2\n")
    assert sets(read([first, write("b.csv", "text,Tag,Sprint,Sprint\ntwo,c,1,2\n")], text="text", labels="Tag")) == [
        {"a", "b"},
        {"c"},
    ]


def test_line_breaks_in_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [("text", "labels"), *(("a text", "_x000D_\n".join(names)) for names in ROWS)]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    assert sets(read(tmp_path / "t.xlsx", text="text")) == EXPECTED


@pytest.mark.parametrize(
    ("content", "labels", "message"),
    [
        ("text,a,b\n" + "one,x,x\ntwo,,x\n" * 3, ["a", "b"], "'x' is not a label value"),
        ("text,calm,sad\n" + "one,3,3\ntwo,5,2\n" * 3, ["calm", "sad"], "3 is not a label value"),
        ("text,a1,a2\n" + "one,1,0\ntwo,0,1\n" * 3 + "three,yse,0\n", "a*", "'yse' is not a label value"),
        ("text,tags\n" + "one,a\ntwo,b\n" * 9 + "well, then,a\n", "tags", "line 20: has 3 cells"),
        ("text,a,b\none,1,0\ntwo,1\n", ["a", "b"], "line 3: has 2 cells"),
        ("text,a,a\none,1,0\n", ["a"], "the header repeats 'a'"),
    ],
)
def test_marks_ratings_and_slips_are_not_taken_for_names(content, labels, message, write):
    with pytest.raises(MlxError, match=message):
        read(write("t.csv", content), text="text", labels=labels)


def test_a_column_of_names_goes_with_a_column_of_yes_and_no(write):
    table = write("t.csv", "text,topic,urgent\na,bug,1\nb,idea,0\nc,praise,\n")
    labels = read(table, text="text", labels=["topic", "urgent"]).labels
    assert labels.names == ["bug", "idea", "praise", "urgent"]
    np.testing.assert_array_equal(labels.dense(), [[1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, np.nan]])


def test_levels_make_a_hierarchy_and_a_later_file_is_read_by_it(write):
    paths = ["Billing,Refund", "Billing,Other", "Shipping,Other", "Shipping,"]
    train = write("t.csv", "text,level1,level2\n" + "".join(f"t{row},{paths[row % 4]}\n" for row in range(8)))
    found = splits(
        train, test=write("new.csv", "text,level1,level2\nnew,Shipping,Other\n"), text="text", labels="level*"
    )
    assert parents(found.train) == {("Billing", "Refund"), ("Billing", "Billing/Other"), ("Shipping", "Shipping/Other")}
    assert sets(found.test) == [{"Shipping", "Shipping/Other"}]


def test_crossed_columns_are_no_levels(write):
    table = "text,colour,size\n" + "".join(f"t,{a},{b}\n" for a in ("red", "blue") for b in "SML" for _ in range(2))
    found = splits(write("t.csv", table), text="text", labels=["colour", "size"]).train
    assert (sorted(found.labels.names), parents(found)) == (["L", "M", "S", "blue", "red"], set())


def test_a_stray_separator_makes_no_second_label(write, caplog):
    rows = [["Damaged", "C#"], ["#Damaged", "C"], ["Damaged,", "#1"], ["\uff23", "\uff24"]]
    table = write("t.jsonl", "".join(json.dumps({"text": "t", "labels": names}) + "\n" for names in rows))
    assert sets(read(table, text="text")) == [{"Damaged", "C#"}, {"Damaged", "C"}, {"Damaged", "#1"}, {"C", "\uff24"}]
    assert "'#Damaged' as 'Damaged'" in caplog.text


@given(st.lists(st.sets(st.sampled_from(["Pots, Pans", "a;b", "c|d", "Lamps"]), min_size=1), min_size=1), st.booleans())
def test_escaped_and_quoted_names_stay_whole(tmp_path_factory, rows, is_quoted):
    def spelled(name):
        return f'"{name}"' if is_quoted else name.replace(",", r"\,").replace(";", r"\;").replace("|", r"\|")

    path = tmp_path_factory.mktemp("names") / "t.csv"
    pd.DataFrame({"text": "t", "labels": [", ".join(map(spelled, sorted(row))) for row in rows]}).to_csv(path)
    assert sets(read(path, text="text")) == rows


@pytest.mark.parametrize(
    ("name", "content", "ids"),
    [
        ("n.json", '{"title": "login"}\n{"title": "billing"}\n', "0;1"),
        ("n.json", '{"billing": 1, "login": 0}', "0;1"),
        ("n.json", '{"id2label": {"0": "login", "1": "billing"}}', "0;1"),
        ("n.yaml", "names: [login, billing]", "0;1"),
        ("n.csv", "name\nlogin\nbilling\n", "0;1"),
        ("n.csv", "id,name\n7,login\n9,billing\n", "7;9"),
        ("n.csv", "/m/01,login\n/m/02,billing\n", "/m/01;/m/02"),
        ("n.txt", "1 login\n2 billing\n", "1;2"),
    ],
)
def test_files_of_names(name, content, ids, write):
    table = write("t.csv", f"text,labels\none,{ids}\ntwo,{ids.split(';')[1]}\n")
    assert sets(read(table, text="text", label_names=str(write(name, content)))) == [{"login", "billing"}, {"billing"}]


def test_a_model_remembers_the_ids_of_its_names(write, tmp_path):
    table = write("t.csv", "text,labels\n" + "".join(f"{['red', 'blue'][n % 2]} {n},{7 + n % 2}\n" for n in range(20)))
    names = write("n.csv", "id,name\n7,red\n8,blue\n")
    mlx.train(table, text="text", label_names=names, epochs=1, out=tmp_path / "run", progress=False)
    names.unlink()
    assert mlx.evaluate(tmp_path / "run", table).by_label["support"].to_dict() == {"red": 10, "blue": 10}


def test_texts_go_with_a_label_matrix_by_position(write):
    texts, matrix = write("x.txt", "one text\n\nthe third text\nand more\n"), "4 3\n0:1.0 2:1.0\n1:1\n\n2:0.0\n"
    assert sets(splits(texts, train_labels=write("y.txt", matrix)).train) == [{"0", "2"}, {"1"}, set(), set()]
    with pytest.raises(MlxError, match=r"has 1 rows and no ids, but .*x\.txt has 4"):
        splits(texts, train_labels=write("short.txt", "1 3\n0:1\n"))


def test_a_list_of_words_is_one_text(write):
    found = read(write("t.jsonl", '{"text": ["wheat", "rose"], "labels": ["grain"]}\n'), text="text")
    assert found.inputs.items.tolist() == ["wheat rose"]


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["finch", "finch,wren", "heron, wren"], [{"finch"}, {"finch", "wren"}, {"heron", "wren"}]),
        (["goldfish, Carassius", "tench, Tinca"], [{"goldfish, Carassius"}, {"tench, Tinca"}]),
    ],
)
def test_a_folders_name_is_split_if_its_pieces_recur(folders, expected, tmp_path):
    for shade, folder in enumerate(folders):
        (tmp_path / folder).mkdir()
        Image.new("L", (4, 4), shade).save(tmp_path / folder / "a.png")
    assert sets(read(tmp_path)) == expected
