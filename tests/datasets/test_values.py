"""Amounts, dates and categories, and that a model reads them the same way in every file."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_allclose
from scipy import sparse

import mlx
from mlx import MlxError
from mlx.datasets import as_inputs, schema_of
from mlx.encoders.scaling import Scaler
from mlx.encoders.tfidf import Tfidf
from tests import samples
from tests.datasets.helpers import numbers, read


@pytest.fixture
def column(write):
    def column(cells, like=None, **options):
        path = write("t.csv", pd.DataFrame({"x": cells, "labels": "a"}).to_csv(index=False))
        return read(path, "test" if like else "train", like, **options)

    return column


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["170 kg", "65.5KG", ""], [170, 65.5, nan]),
        (["$1,200.50", "-$3", "($4)", "5"], [1200.5, -3, -4, 5]),
        (["1.200,50 €", "3 €"], [1200.5, 3]),
        (["5%", "12.5 %", "0"], [0.05, 0.125, 0]),
        (["20 °C", "−3 °C"], [20, -3]),
        (["USD 12", "USD 1e3"], [12, 1000]),
        (["90 min", "2 Seasons", "80 min", "1 Season"], [[90, nan], [nan, 2], [80, nan], [nan, 1]]),
        (["900", "1.2k", "700", "3k"], [[900, nan], [nan, 1.2], [700, nan], [nan, 3]]),
    ],
)
def test_amounts_are_numbers(cells, expected, column):
    train = column(cells)
    for dataset in (train, column(cells, train)):
        assert_allclose(numbers(dataset), np.reshape(expected, (len(cells), -1)), rtol=1e-6)


@pytest.mark.parametrize(
    "cells", [["1A", "2B", "1B", "2A"], ["1st", "2nd", "1st", "2nd"], ["18-24", "25-34"], ["1.2.10", "1.3.11"]]
)
def test_codes_stay_categories(cells, column):
    assert list(column(cells).inputs.categories["x"]) == cells


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-02", "2024-03-31"],
        ["01/02/2024", "03/31/2024"],
        ["2.1.2024", "31.3.2024"],
        ["2-Jan-24", "31-Mar-24"],
        ["January 2, 2024", " Mar 31, 2024"],
        ["02/01/24", "31/03/24"],
        ["2024-01-02T00:00:00+02:00", "2024/03/31"],
    ],
)
def test_dates_are_dates(cells, column):
    train = column([*cells, ""])
    expected = [[19724, 1, 2], [19813, 6, 91], [nan] * 3]  # Days since 1970, weekday from Monday, day of the year.
    assert_allclose(numbers(train), expected)
    assert_allclose(numbers(column(cells[:1], train)), expected[:1])


def test_times_of_day_and_dates_that_stay_in_doubt(column):
    assert_allclose(numbers(column(["1970-01-02 18:00", "1/13/1970 6:00 AM"]))[:, [0, 3]], [[1.75, 18], [12.25, 6]])
    with pytest.raises(MlxError, match=r"line 2, column 'x'.*data.day_first="):
        column(["01/02/2024", "03/04/2024"])
    assert numbers(column(["01/02/2024"], day_first=True))[0, 2] == 32


@pytest.mark.parametrize(
    ("trained_on", "cell", "expected"),
    [
        (["12.739,60", "820,43"], "12.000", 12000),
        (["12.739,60", "820,43"], "1,234", 1.234),
        (["12.739,60", "820,43"], "2.5", 2.5),
        (["12,739.60", "820.43"], "12,000", 12000),
        (["0.5", "820.43"], "12.000", 12),
        (["0.5", "820.43"], "12,000", "ambiguous"),
        (["0,5", "820,43"], "12.000", "ambiguous"),
        (["170 kg", "60 kg"], "80", 80),
        (["170 kg", "60 kg"], "80 lb", "not in one of the column's units"),
        (["170", "60"], "80%", "not a number"),
        (["2024-01-31"], "01/02/2024", "day or its month first"),
        (["2024-01-31"], "soon", "not a date"),
    ],
)
def test_a_cell_means_the_same_whatever_its_neighbours(trained_on, cell, expected, column):
    train = column(trained_on)
    for cells in ([cell], [cell, *trained_on], [cell, "7,5"], [cell, "7.5"])[: 2 if "2024" in trained_on[0] else 4]:
        rows = [{"x": cell} for cell in cells]
        if isinstance(expected, str):
            with pytest.raises(MlxError, match=f"row 1, column 'x'.*{expected}"):
                as_inputs(rows, schema_of(train))
        else:
            assert as_inputs(rows, schema_of(train)).numbers[0, 0] == pytest.approx(expected)


def test_a_file_in_the_other_spelling_is_refused_where_that_leaves_doubt(column):
    with pytest.raises(MlxError, match=r"line 2.*ambiguous"):
        column(["1.234", "2,5"], column(["0.5"]))
    assert numbers(column(["1.234", "2,5"], column(["0.5"]), decimal=","))[:, 0].tolist() == [1234, 2.5]


def test_a_saved_model_keeps_the_spellings(cli, write):
    amounts, days = np.random.default_rng(0).integers(1, 9000, (2, 200))
    frame = pd.DataFrame({"price": [f"{amount:,}.50 €".translate(str.maketrans(",.", ".,")) for amount in amounts]})
    frame["day"] = pd.to_datetime(days, unit="D").strftime("%d/%m/%Y")
    frame["labels"] = np.char.add(np.where(amounts > 3000, "dear|", ""), np.where(days > 4500, "late", ""))
    write("t.csv", frame.to_csv(index=False))
    assert "amounts: price (€)" in cli("train", "data.train=t.csv", "trainer.folds=2", "out=run").out
    rows = [{"price": "8.000", "day": "01/02/1971"}, {"price": "8,000", "day": "1993-01-01"}]
    assert mlx.load("run").predict(rows) == [["dear"], ["late"]]
    assert "agrees" in cli("export", "model=run", "data.input=t.csv", "out=m.onnx").out


def test_categories_differ_by_more_than_case_spaces_or_unicode_form(column):
    scaler = Scaler.fit(column(["Café", "Café", " café ", "CAFE\u0301", "Tea", "tea"]).inputs, "auto")
    assert scaler.categories == {"x": ["Café", "Tea"]}
    assert scaler.places("x", np.array(["cafe\u0301", "TEA", "Cafe"], object)).tolist() == [0, 1, -1]


def test_half_an_emoji_and_instance_weights(cli, write):
    write(
        "t.jsonl",
        "".join(
            json.dumps({"text": f"w{row % 2} \ud83d", "\ud83d": 1, "labels": [f"{row % 2}\ud83d"]}) + "\n"
            for row in range(9)
        ),
    )
    cli("train", "data.train=t.jsonl", "data.text=text", "trainer.epochs=1", "out=run")
    assert len(cli("predict", "model=run", "data.input=t.jsonl").out.splitlines()) == 9
    header = "@relation 'x: -C 1'\n@attribute a {0,1}\n@attribute f numeric\n@data\n"
    weighted = read(write("w.arff", header + "1,0.5,{5}\n{1 2}, {0.5}\n"))
    assert (numbers(weighted).tolist(), weighted.weights.tolist()) == ([[0.5], [2]], [5, 0.5])


def test_sparse_columns_that_are_never_used_cost_nothing(cli, write, tmp_path):
    last = 2**22 - 1
    write("t.svm", "".join(f"{row % 2} {[5, last][row % 2]}:1 {10 + row}:0.1\n" for row in range(40)))
    cli("train", "data.train=t.svm", "data.test=t.svm", "out=run")
    assert sum(file.stat().st_size for file in (tmp_path / "run/model").rglob("*")) < 400_000
    rows = sparse.csr_array(([1, 1, 1], ([0, 1, 1], [4, last - 1, 99_999])), shape=(2, last))
    assert mlx.load("run").predict(rows) == [["0"], ["1"]]
    write("new.svm", "0 5:1\n")
    assert json.loads(cli("predict", "model=run", "data.input=new.svm").out)["labels"] == ["0"]
    assert "agrees" in cli("export", "model=run", "out=m.onnx").out


def test_a_long_text_has_the_terms_that_it_would_have_in_one_piece(monkeypatch):
    text = " ".join(np.random.default_rng(0).choice([*samples.FILLERS, "红色的船"], 20_000))
    in_pieces = Tfidf(ngrams=2).terms(text)
    monkeypatch.setattr("mlx.encoders.tfidf._PIECE_LENGTH", len(text))
    assert sorted(in_pieces) == sorted(Tfidf(ngrams=2).terms(text))


def test_plain_columns_read_together_are_read_as_they_would_be_alone(write, monkeypatch):
    random = np.random.default_rng(0)
    cells = ["1", "-20", "0.5", "1.234", "12.3456", "1e3", "2.5E-2", "", "NA", "007", "1e39", "+1", "5.", "1,5"]

    def outcome(path):
        try:
            inputs = read(path).inputs
        except MlxError as error:
            return str(error)
        return inputs.numbers.tobytes(), inputs.spellings, inputs.columns

    for _ in range(60):
        rows = "".join(f"{';'.join(row)};a\n" for row in random.choice(cells[: random.integers(4, 15)], (3, 2)))
        together = outcome(path := write("t.csv", "x;y;labels\n" + rows))
        with monkeypatch.context() as patch:
            patch.setattr("mlx.datasets.parsing.numbers.plain_columns", lambda *_: {})
            assert together == outcome(path)
