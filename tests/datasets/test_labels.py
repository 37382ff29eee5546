import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy import nan
from numpy.testing import assert_array_equal

from mlx import MlxError
from mlx.datasets import Labels, as_labels
from mlx.datasets.labels.space import name_key
from mlx.datasets.labels.statistics import commonest_pairs, describe
from tests.datasets.helpers import read, sets


@pytest.fixture
def cells(write):
    def cells(*values, **options):
        return read(
            write("t.csv", pd.DataFrame({"text": "t", "labels": values}).to_csv(index=False)), text="text", **options
        )

    return cells


@pytest.mark.parametrize(
    "form",
    [
        "{},{}",
        "{}, {}",
        "{};{}",
        "{}|{}|",
        '["{}", "{}"]',
        "['{}', '{}']",
        "['{}' '{}']",
        "('{}', '{}')",
        "{{'{}', '{}'}}",
        "[{}, {}]",
    ],
)
def test_list_cells(form, cells):
    names = ["sci fi/fantasy", "财经/交易-出售"]
    assert sets(cells(form.format(*names), "", "[]", names[0])) == [set(names), set(), set(), {names[0]}]


NAME = st.text(min_size=1).map(str.strip).filter(bool)


@given(
    st.lists(NAME, min_size=1, max_size=4, unique_by=name_key),
    st.sampled_from([repr, json.dumps, lambda names: str(np.array(names, object))]),
)
def test_any_names_survive_a_list_literal(names, spell):
    assert set(as_labels([spell(names)]).names) == set(names)


def test_two_separators_are_ambiguous_until_one_is_named(cells):
    values = ("arts, crafts|food", "food|toys")
    with pytest.raises(MlxError, match=r"line 2.*data\.label_separator"):
        cells(*values)
    assert sets(cells(*values, label_separator="|")) == [{"arts, crafts", "food"}, {"food", "toys"}]


def test_spaces_separate_only_when_told_to(cells, caplog):
    assert cells("a b", "a", "a d", "a c").labels.names == ["a", "a b", "a c", "a d"]
    assert "'data.label_separator= '" in caplog.text
    assert cells("a b", "a", label_separator=" ").labels.names == ["a", "b"]


def test_case_and_outer_spaces_make_no_new_label(cells, caplog):
    dataset = cells("Cat|cat", " cat ", "cat|dog")
    assert (dataset.labels.names, dataset.labels.dense().tolist()) == (["cat", "dog"], [[1, 0], [1, 0], [1, 1]])
    assert "'cat' = 'Cat'" in caplog.text


def test_unknown_rows_and_weights_in_lists(cells, write):
    assert_array_equal(cells("a|b", "?", '{"a": 0.5, "b": null}').labels.dense(), [[1, 1], [nan, nan], [0.5, nan]])
    path = write("t.jsonl", '{"x": 1, "labels": [10, 2]}\n{"x": 2, "labels": null}\n{"x": 2, "labels": []}\n')
    assert read(path).labels.names == ["2", "10"]
    assert_array_equal(read(path).labels.dense(), [[1, 1], [nan, nan], [0, 0]])


@pytest.mark.parametrize(
    ("cell", "cause"), [("[0, 1, 1]", "0/1 vector"), ("['a', 'b", "well-formed"), ('{"a": 2}', r"\[0, 1\]")]
)
def test_bad_list_cells(cell, cause, cells):
    with pytest.raises(MlxError, match=f"line 3, column 'labels'.*{cause}"):
        cells("a", cell)


@pytest.mark.parametrize(
    ("yes", "no"), [("1", "0"), ("+1", "-1"), ("TRUE", "false"), ("Yes", " NO"), ("1.0", "0.0"), ("1,0", "0,0")]
)
def test_indicator_columns(yes, no, write):
    path = write("t.csv", f"x;is_a;is_b\n1;{yes};{no}\n2;;{yes}\n3;{no};?\n")
    for labels in (["is_a", "is_b"], "is_*"):
        assert_array_equal(read(path, labels=labels).labels.dense(), [[1, 0], [nan, 1], [0, nan]])


def test_weights_and_bad_indicators(write):
    assert read(write("t.csv", "x,a\n1,0.25\n"), labels=["a"]).labels.dense().tolist() == [[0.25]]
    for cell in ("2", "maybe", "-0.5"):
        with pytest.raises(MlxError, match=r"line 3, column 'a'.*not a label value"):
            read(write("t.csv", f"x,a\n1,1\n2,{cell}\n"), labels=["a"])


def test_minus_one_beside_zero_needs_an_override(write):
    path = write("t.csv", "x,a\n1,1\n2,0\n3,-1\n4,\n")
    with pytest.raises(MlxError, match=r"line 4.*data\.minus_one"):
        read(path, labels=["a"])
    assert_array_equal(read(path, labels=["a"], minus_one="unknown").labels.dense()[:, 0], [1, 0, nan, nan])
    assert_array_equal(read(path, labels=["a"], minus_one="negative").labels.dense()[:, 0], [1, nan, 0, nan])


def test_labels_are_matched_by_name(write, caplog):
    train = read(write("train.csv", "x,a,b,c\n1,1,0,1\n"), labels=["a", "b", "c"])
    columns = read(write("test.csv", "B,x,a\n1,1,0\n"), "test", train, labels=["a", "b", "c"])
    assert_array_equal(columns.labels.dense(), [[0, 1, nan]])
    assert "count as unknown: c" in caplog.text
    lists = read(write("lists.csv", "x,labels\n1,new|C\n"), "test", train)
    assert lists.labels.dense().tolist() == [[0, 0, 1]]
    assert "training data lacks, which count as missed: new" in caplog.text


def test_hiding_takes_the_same_share_of_both_classes():
    values = np.repeat([[1.0, 0], [0, 0]], [10, 20], axis=0)
    labels = Labels.from_matrix(["a", "b"], values)
    hidden = labels.hide(0.7, seed=1)
    assert (hidden.positive_counts.tolist(), hidden.known_counts.tolist()) == ([3, 0], [9, 9])
    assert_array_equal(hidden.dense(), labels.hide(0.7, seed=1).dense())
    assert not np.array_equal(hidden.dense(), labels.hide(0.7, seed=2).dense(), equal_nan=True)


def test_statistics_by_hand():
    labels = Labels.from_matrix(list("abc"), np.array([[1, 1, 0], [1, 1, 0], [1, 0, 0], [0, nan, 0]]))
    found = describe(labels)
    assert (found.cardinality, found.density, found.distinct_sets, found.rows_without_labels) == (5 / 4, 5 / 11, 3, 1)
    assert (found.imbalance.tolist(), found.no_positives, found.few_positives) == ([3, 2], ["c"], ["a", "b"])
    assert commonest_pairs(labels, 5) == [("a", "b", 2)]


@pytest.mark.parametrize(
    "column", [("[a]", "[a, b]"), ("[a]", "[a;b]"), ("{a}", "{a,b}"), ("['a']", "[np.str_('a'), np.str_('b')]")]
)
def test_a_column_of_bracketed_lists(column, cells):
    assert sets(cells(*column, "[]")) == [{"a"}, {"a", "b"}, set()]


def test_brackets_that_are_part_of_a_name(cells):
    assert sets(cells("[urgent]", "plain")) == [{"[urgent]"}, {"plain"}]


@pytest.mark.parametrize("column", [("1,0,1", "0,0,1"), ("[0, 1]", "[1, 1]"), ("[1. 0. 1.]", "[0. 1. 0.]")])
def test_a_column_of_vectors_is_refused(column, cells):
    with pytest.raises(MlxError, match="0/1 vector"):
        cells(*column)


def test_one_indicator_column_given_as_a_list_column_is_pointed_out(cells, caplog):
    assert cells("0", "1.0").labels.names == ["0", "1"]
    assert "data.labels=[labels]" in caplog.text
