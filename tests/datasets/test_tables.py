import bz2
import csv
import gzip
import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from mlx import MlxError
from mlx.base import limits
from mlx.datasets import ReadOptions, schema_of, stream
from tests.datasets.helpers import numbers, read, sets

CLEAN = "size,colour,labels\n1.5,red,a|b\n2.25,NA,\n,red,b\n"
FRAME = pd.DataFrame({"size": [1.5, 2.25, None], "colour": ["red", "NA", "red"], "labels": [["a", "b"], [], ["b"]]})


def assert_clean(dataset):
    assert_array_equal(numbers(dataset), [[1.5], [2.25], [np.nan]])
    assert [list(values) for values in dataset.inputs.categories.values()] == [["red", "NA", "red"]]
    assert sets(dataset) == [{"a", "b"}, set(), {"b"}]
    assert not dataset.labels.unknown.nnz


SAVED_AS = {
    "clean.csv": CLEAN,
    "tabs.csv": CLEAN.replace(",", "\t"),
    "commas.tsv": CLEAN,
    "decimal commas.csv": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas.csv": CLEAN.replace("1.5", '"1,5"').replace("2.25", '"2,25"'),
    "bom.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac.csv": CLEAN.replace("\n", "\r"),
    "empty rows.csv": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "title.csv": "Survey of 2020, final\n\n" + CLEAN,
    "padded title.csv": "Survey,,\n,,\n" + CLEAN,
    "excel hint.csv": "sep=;\n" + CLEAN.replace(",", ";"),
    "header.csv": CLEAN.replace("size,colour,labels", " Size , COLOUR,Labels "),
    "spaces.csv": CLEAN.replace(",", ", "),
    "trailing.csv": CLEAN.replace("\n", ",\n"),
    "index.csv": ",size,colour,labels\n0,1.5,red,a|b\n1,2.25,NA,\n2,,red,b\n",
    "index twice.csv": "Unnamed: 0,size,colour,labels\n0,1.5,red,a|b\n1,2.25,NA,\n2,N/A,red,b\n",
    "joined.csv": CLEAN.replace("\n,red", "\nsize,colour,labels\n,red"),
    "total.csv": CLEAN + "Total,3.75,\n",
    "array.jsonl": FRAME.to_json(orient="records"),
    "order.csv": "labels,colour,size\na|b,red,1.5\n,NA,2.25\nb,red,?\n",
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.csv.bz2": bz2.compress(CLEAN.encode()),
    "lists.csv": FRAME.to_csv(),
    "rows.jsonl": FRAME.to_json(orient="records", lines=True),
    "lines.json": FRAME.to_json(orient="records", lines=True),
    "array.json": FRAME.to_json(orient="records", indent=1),
    "rows.parquet": FRAME.set_axis([7, 3, 5]).to_parquet(),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_table_as_people_save_it_reads_like_the_clean_one(name, write):
    path = write(name, SAVED_AS[name])
    assert_clean(read(path))
    assert_clean(read(path, "test", like=read(write("train.csv", CLEAN))))


def test_xlsx(tmp_path, caplog):
    book = openpyxl.Workbook()
    for row in [["Survey"], [], ["size", "colour", "labels"], [1.5, "red", "a|b"], [2.25, "NA"], [None, "red", "b"]]:
        book.active.append(row)
    book.create_sheet("notes")
    book.save(tmp_path / "book.xlsx")
    assert_clean(read(tmp_path / "book.xlsx"))
    assert "data.sheet" in caplog.text
    with pytest.raises(MlxError, match="did you mean 'notes'"):
        read(tmp_path / "book.xlsx", sheet="note")


@given(
    st.lists(st.text(min_size=1).filter(lambda text: text.strip() and "\r" not in text), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_any_text_survives_csv(tmp_path_factory, texts, separator):
    file = io.StringIO()
    csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL).writerows(
        [("text", "labels"), *((text, "a") for text in texts)]
    )
    path = tmp_path_factory.getbasetemp() / "texts.csv"
    path.write_bytes(file.getvalue().encode())
    assert list(read(path, text="text").inputs.items) == texts


@given(
    st.lists(st.floats(-1e6, 1e6, width=32), min_size=1),
    st.sampled_from([".", ","]),
    st.sampled_from(["{}", "{:,}", "{:.9e}"]),
)
def test_any_number_survives(tmp_path_factory, values, mark, form):
    swap = str.maketrans(".,", ",.") if mark == "," else {}
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    path.write_text("x;labels\n" + "".join(f"{form.format(value).translate(swap)};a\n" for value in values))
    assert_array_equal(numbers(read(path, decimal=mark, features=["x"]))[:, 0], np.float32(values))


@pytest.mark.parametrize(("suffix", "mark"), [("jsonl", ","), ("jsonl", None), ("xlsx", ",")])
def test_a_decimal_comma_leaves_stored_numbers_alone(tmp_path, suffix, mark):
    frame = pd.DataFrame({"x": [1.234, "2,5", 1.5, None], "a": [0.125, 1, "0,5", 0]})
    path = tmp_path / f"t.{suffix}"
    if suffix == "xlsx":
        frame.to_excel(path, index=False)
    else:
        frame.to_json(path, orient="records", lines=True)
    dataset = read(path, decimal=mark, labels=["a"])
    assert_array_equal(numbers(dataset)[:, 0], np.float32([1.234, 2.5, 1.5, np.nan]))
    assert_array_equal(dataset.labels.dense()[:, 0], [0.125, 1, 0.5, 0])


def test_spellings_of_nothing_stay_as_written(write):
    dataset = read(write("t.csv", "id,text,labels\n007,NA,None\n1e3,null,NA|null\n"), text="text")
    assert list(dataset.ids) == ["007", "1e3"]
    assert list(dataset.inputs.items) == ["NA", "null"]
    assert sets(dataset) == [{"None"}, {"NA", "null"}]


def test_without_a_header_and_with_a_file_of_names(write):
    path, names = write("t.tsv", '"say ""hi"", ok"\t0,2\tx1\nbye\t1\tx2\n'), write("names.txt", "joy\nfear\nrage")
    options = {"header": False, "text": "0", "labels": "1", "id": "2", "label_names": str(names)}
    dataset = read(path, **options)
    assert dataset.labels.names == ["joy", "fear", "rage"]
    assert sets(dataset) == [{"joy", "rage"}, {"fear"}]
    assert list(dataset.inputs.items) == ['say "hi", ok', "bye"]
    assert list(read(write("new.csv", "text\nhello\n"), "input", dataset, **options).inputs.items) == ["hello"]
    with pytest.raises(MlxError, match=r"data\.header=false"):
        read(path, text="0", labels="1")
    with pytest.raises(MlxError, match=r"line 1.*'3' is not in data\.label_names"):
        read(write("bad.tsv", "a\t3\tx\n"), **options)


def test_encoding(write):
    path = write("t.csv", "text,labels\ncafé,é\n".encode("cp1252"))
    with pytest.raises(MlxError, match=r"t\.csv.*data\.encoding"):
        read(path, text="text")
    assert sets(read(path, text="text", encoding="cp1252")) == [{"é"}]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "x,labels\n1,a\n2,a\nlots,b\n", "line 4, column 'x': 'lots' is not a number"),
        ("t.csv", "x,labels\n5%,a\n7,b\n", "line 3, column 'x': '7' could be a share or a percentage"),
        ("t.csv", "x,labels\n1,a\ninf,b\n", "line 3, column 'x'"),
        ("t.csv", "x;labels\n1,234;a\n5,678;b\n", "ambiguous.*data.decimal"),
        ("t.csv", "x;labels\n1,5;a\n5.678;b\n", "line 3.*ambiguous"),
        ("t.csv", "x,labels\n1,a\n2,5,b\n", "line 3: has 3 cells"),
        ("t.csv", "x,y,labels\n1,2,a\n2,3\n", "line 3: has 2 cells"),
        ("t.csv", 'x,labels\n1,"a\n2,b\n', "line 2: a quoted cell"),
        ("t.csv", "x,x,labels\n1,2,a\n", "repeats 'x'"),
        ("t.csv", "x,tags\n1,a\n", "data.labels=.*x, tags"),
        ("t.csv", "x,labels\n", "no rows"),
        ("t.csv", "", "empty"),
        # A time stamp would get into the test's id, which all workers must agree on.
        ("t.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cannot be read"),
        ("t.jsonl", '{"x": 1, "labels": ["a"]}\n{"x": \n', "line 2.*not valid JSON"),
        ("t.jsonl", '{"x": 1, "labels": ["a"]}\n{"x": 2, "label": ["a"]}\n', "line 2: has no 'labels'"),
        ("t.jsonl", "1\n", "line 1: a row must be"),
        ("t.jsonl", "[" * 100_000, "nested past the limit"),
        ("t.parquet", "no", "not a Parquet file"),
        ("t.xlsx", "no", "not an xlsx"),
        ("t.docx", "no", "not a known format"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_refusals_name_the_file_place_and_cause(name, content, cause, write):
    with pytest.raises(MlxError, match=f"{name}.*{cause}"):
        read(write(name, content))


def test_the_nearest_name_is_offered(write):
    path = write("train.csv", CLEAN)
    with pytest.raises(MlxError, match="did you mean 'labels'"):
        read(path, labels="lables")
    with pytest.raises(MlxError, match=r"did you mean 'train\.csv'"):
        read(path.with_name("trian.csv"))


def test_a_line_past_the_limit(write, monkeypatch):
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 50)
    with pytest.raises(MlxError, match="line 2: is past the limit"):
        read(write("t.csv", f"text,labels\n{'x' * 60},a\n"), text="text")


def test_ids_do_not_become_features_in_silence(write, caplog):
    rows = [f"{row * 7 + 100},{row + 5},r{row},{row % 3},{row * 37 % 101},a" for row in range(12)]
    path = write("t.csv", "\n".join(["customer_id,n,code,shop_id,area,labels", *rows]))
    assert read(path).inputs.columns == ["area"]
    assert all(f"'{name}'" in caplog.text for name in ("customer_id", "n", "code", "shop_id"))
    assert read(path, features=["n", "area"]).inputs.columns == ["n", "area"]
    assert list(read(path, categorical=["shop_id"], ignore=["area"]).inputs.categories) == ["shop_id"]


def test_new_data_is_held_to_the_training_schema(write):
    train = read(write("train.csv", "zone,x,labels\nnorth,1,a\nsouth,2,b\n7,2,b\n"))
    new = read(write("new.csv", "extra,X,zone\nwhatever,3,7\n"), "input", train)
    assert (numbers(new).tolist(), list(new.inputs.categories["zone"])) == ([[3]], ["7"])
    with pytest.raises(MlxError, match="no column 'x'"):
        read(write("new.csv", "zone,y\nnorth,1\n"), "input", train)
    with pytest.raises(MlxError, match="'many' is not a number"):
        read(write("new.csv", "zone,x\nnorth,many\n"), "input", train)


def test_a_list_of_numbers_is_so_many_features(write):
    dataset = read(write("t.jsonl", "".join(json.dumps({"v": [row, 0.5], "labels": ["a"]}) + "\n" for row in (1, 4))))
    assert (dataset.inputs.names, numbers(dataset).tolist()) == (["v[0]", "v[1]"], [[1, 0.5], [4, 0.5]])


def test_streamed_rows_keep_their_numbers(write):
    train = read(write("train.csv", "x,labels\n1,a\n"))
    parts = list(stream(write("new.csv", "x\n" + "1\n" * 9000), ReadOptions(), schema_of(train)))
    assert len(parts) > 1
    assert_array_equal(np.concatenate([part.ids for part in parts]), np.arange(9000))


def test_whole_numbers_are_one_category_however_pandas_wrote_them(write):
    assert list(read(write("t.csv", "z,labels\n2,a\n2.0,a\n"), categorical=["z"]).inputs.categories["z"]) == ["2", "2"]


def test_numbers_among_many_dashes_are_not_categories(write):
    with pytest.raises(MlxError, match="'-' is not a number"):
        read(write("t.csv", "x,labels\n" + "".join(f"{row}.5,a\n-,a\n-,b\n" for row in range(9))))


def test_stray_quotes_that_swallow_rows_are_refused(write):
    path = write("t.tsv", 'text\tlabels\n"He said\ta\nso"\tb\n')
    assert [len(read(path, text="text", quoting=quoting)) for quoting in (True, False)] == [1, 2]
    with pytest.raises(MlxError, match=r"line 2: .*data.quoting=false"):
        read(path, text="text")


def test_prediction_files_of_inputs_alone(write):
    table = read(write("t.csv", "a,1,2\nb,5,3\n"), header=False, labels="0")
    assert numbers(read(write("new.csv", "7,8\n"), "input", table, header=False, labels="0")).tolist() == [[7, 8]]
    texts = read(write("t.csv", "body,labels\nhi,a\n"), text="body")
    assert list(read(write("new.txt", 'one, "two"\nthree\n'), "input", texts, text="body").inputs.items) == [
        'one, "two"',
        "three",
    ]


def test_a_formula_without_its_result_is_refused(tmp_path):
    book = openpyxl.Workbook()
    for row in [["x", "a"], [1, "=IF(A2>0,1,0)"]]:
        book.active.append(row)
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(MlxError, match="cell B2: is a formula"):
        read(tmp_path / "book.xlsx", labels=["a"])
