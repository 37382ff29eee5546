"""ARFF, MAT and LIBSVM, with the quirks that the field's files have."""

import bz2

import arff
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import io, sparse
from sklearn.datasets import dump_svmlight_file

from mlx import MlxError
from mlx.datasets import ReadOptions, read_splits
from tests.datasets.helpers import numbers, read, sets
from tests.strategies import cases

X, A, B = "x numeric", "a {0,1}", "b {0,1}"


def arff_text(attributes, rows, relation="r"):
    return "\n".join(
        ["% a comment", f"@RELATION '{relation}'", *(f"@attribute {line}" for line in attributes), "@data", *rows]
    )


def xml(*names):
    return (
        '<labels xmlns="http://mulan.sourceforge.net/labels">'
        + "".join(f'<label name="{n}"/>' for n in names)
        + "</labels>"
    )


def test_labels_last_and_named_in_xml_in_another_order(write):
    write("set.xml", xml("b", "a"))
    write("other.xml", xml("z"))
    for name in ("set-train.arff", "renamed.arff"):
        dataset = read(write(name, arff_text([X, A, B], ["0.5,1,0 % why", "2,0,1"])))
        assert (sets(dataset), numbers(dataset).tolist()) == ([{"a"}, {"b"}], [[0.5], [2]])


@pytest.mark.parametrize(("attributes", "row", "count"), [([A, B, X], "1,0,3", 2), ([X, A, B], "3,1,0", -2)])
def test_labels_counted_in_the_relation(attributes, row, count, write):
    dataset = read(write("m.arff.bz2", bz2.compress(arff_text(attributes, [row], f"M: -C {count}").encode())))
    assert (sets(dataset), dataset.inputs.names) == ([{"a"}], ["x"])


def test_xml_outranks_a_stale_count(write):
    relation = "M: -C 1-weka.filters.unsupervised.attribute.Reorder-R2,1"
    path = write("m.arff", arff_text(["word {0,1}", A], ["1,0", "0,1"], relation))
    with pytest.raises(MlxError, match="moved columns"):
        read(path)
    write("m.xml", xml("a"))
    assert sets(read(path)) == [set(), {"a"}]


def test_nested_xml_crlf_scattered_labels_and_missing_features(write):
    write("h.xml", '<labels xmlns="u">\r\n<label name="a">\r\n<label name="b"/></label></labels>')
    dataset = read(write("h.arff", arff_text([A, X, B], ["1,?,1", "1,2,0"]).replace("\n", "\r\n")))
    assert sets(dataset) == [{"a", "b"}, {"a"}]
    assert_array_equal(numbers(dataset), [[nan], [2]])


def test_a_target_that_is_not_binary_is_refused(write):
    with pytest.raises(MlxError, match="label 'size' is not binary"):
        read(write("s.arff", arff_text(["size {0,1,2}", X], ["1,3"], "s: -C 1")))


def test_every_label_unknown(write):
    assert np.isnan(read(write("m.arff", arff_text([A, B, X], ["?,?,1"], "m: -C 2"))).labels.dense()).all()


def test_odd_names(write):
    attributes = [r"'Heron\'s Call' {0,1}", "- {0,1}", "/ numeric", "0; numeric", "000 numeric", "0 numeric"]
    dataset = read(write("b.arff", arff_text(attributes, ["1,0,1,2,3,4"], "b: -C 2")))
    assert (dataset.labels.names, dataset.inputs.names) == (["Heron's Call", "-"], ["/", "0;", "000", "0"])


def test_nominal_features_are_categories_whether_codes_or_words(write):
    attributes = [A, "site {10,2,7}", "meal {lunch,'late, light'}"]
    dataset = read(write("n.arff", arff_text(attributes, ["1,2,'late, light'", "{0 1}", "0,?,lunch"], "n: -C 1")))
    found = {name: list(values) for name, values in dataset.inputs.categories.items()}
    assert found == {"site": ["2", "10", ""], "meal": ["late, light", "lunch", "lunch"]}


def test_dense_and_sparse_rows_agree_even_without_labels_or_features(write):
    attributes = ["a {1,0}", B, "never {0,1}", X]
    dense = read(write("d.arff", arff_text(attributes, ["0,0,0,2.5", "1,1,0,0", "1,0,0,0"], "r: -C 3")))
    spare = read(write("s.arff", arff_text(attributes, ["{0 0, 3 2.5}", "{1 1}", "{}"], "r: -C 3")))
    assert sets(dense) == sets(spare) == [set(), {"a", "b"}, {"a"}]
    assert numbers(dense).tolist() == numbers(spare).tolist() == [[2.5], [0], [0]]
    assert spare.labels.names == ["a", "b", "never"]
    assert sparse.issparse(spare.inputs.numbers)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1", "1 values for 2"),
        ("2,1", "not one of 0, 1"),
        ("1,x", "not a number"),
        ("{5 1}", "index"),
        ("{1 1,1 2}", "twice"),
        ("1,1e99", "too large"),
    ],
)
def test_bad_arff_rows(row, cause, write):
    with pytest.raises(MlxError, match=f"line 7.*{cause}"):
        read(write("bad.arff", arff_text([A, X], ["1,1", row], "r: -C 1")))


@given(cases(unknown=True), st.booleans(), st.text("ab ,'\"%{}\\é\t", min_size=1))
def test_what_liac_arff_writes_is_read_back(tmp_path_factory, case, is_sparse, text):
    truth, features = case
    attributes = [(f"l {j}", ["0", "1"]) for j in range(truth.shape[1])] + [
        (f"f{j}", "REAL") for j in range(features.shape[1])
    ]
    rows = [
        [*(None if np.isnan(y) else int(y) for y in ys), *xs.tolist(), text]
        for ys, xs in zip(truth, features, strict=True)
    ]
    if is_sparse:
        rows = [{index: value for index, value in enumerate(row) if value != 0} for row in rows]
    path = tmp_path_factory.getbasetemp() / "round.arff"
    document = {"relation": f"r: -C {truth.shape[1]}", "attributes": [*attributes, ("note", "STRING")], "data": rows}
    path.write_text(arff.dumps(document), encoding="utf-8")
    assert_array_equal(read(path).labels.dense(), truth)
    assert_array_equal(numbers(read(path)), features)
    assert set(read(path, text="note").inputs.items) == {text}


def test_mat_with_both_splits_and_transposed_signs(tmp_path):
    train = {"train_data": [[1.0, 0], [0, 0], [3, 4]], "train_target": [[1, -1, -1], [1, 1, -1]]}
    io.savemat(tmp_path / "y.mat", train | {"test_data": [[5.0, 6], [7, 8]], "test_target": [[-1, -1], [1, -1]]})
    splits = read_splits(tmp_path / "y.mat", None, None, ReadOptions())
    assert sets(splits.train) == [{"0", "1"}, {"1"}, set()]
    assert (sets(splits.test), numbers(splits.test).tolist()) == ([{"1"}, set()], [[5, 6], [7, 8]])


def test_mat_with_features_and_labels(tmp_path, write):
    io.savemat(tmp_path / "l.mat", {"features": sparse.eye(3, format="csc"), "labels": [[1, -1], [-1, 1], [-1, -1]]})
    dataset = read(tmp_path / "l.mat", label_names=str(write("n.txt", "p\nq\n")))
    assert sets(dataset) == [{"p"}, {"q"}, set()]
    assert sparse.issparse(dataset.inputs.numbers)
    io.savemat(tmp_path / "l.mat", {"other": 1})
    with pytest.raises(MlxError, match="it has other"):
        read(tmp_path / "l.mat")


def test_extreme_classification_text(write):
    dataset = read(write("train.txt", "3 4 5\n0,2 0:1 3:0.5\n 1:2\n1\n"))
    assert (sets(dataset), len(dataset.labels.names)) == ([{"0", "2"}, set(), {"1"}], 5)
    assert numbers(dataset).tolist() == [[1, 0, 0, 0.5], [0, 2, 0, 0], [0, 0, 0, 0]]


def test_libsvm_indices_mean_the_same_in_every_file(write, caplog):
    train = read(write("train.txt", "0,1 1:5 3:6\n1 2:7\n"))
    assert numbers(train).tolist() == [[5, 0, 6], [0, 7, 0]]
    assert numbers(read(write("test.txt", "1 2:1 4:9\n"), "test", train)).tolist() == [[0, 1, 0]]
    assert "training did not have: 4" in caplog.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("2 3 3\n0 1:1\n", "declares 2 rows"),
        ("1 3 3\n0 3:1\n", "line 2: index 3"),
        ("1 99999999999 3\n0 1:1\n", "past the limit"),
        ("0 1:1\n0 99999999999:1\n", "line 2.*limit"),
        ("0 1:1\n0 1:x\n", "line 2"),
    ],
)
def test_bad_libsvm(content, cause, write):
    with pytest.raises(MlxError, match=cause):
        read(write("bad.svm", content))


@given(cases(), st.booleans())
def test_what_scikit_learn_writes_is_read_back(tmp_path_factory, case, zero_based):
    truth, features = case
    features[0] = 1
    path = tmp_path_factory.getbasetemp() / "round.svm"
    dump_svmlight_file(features, truth, str(path), zero_based=zero_based, multilabel=True, comment="made here")
    dataset = read(path)
    assert sets(dataset) == [set(map(str, np.flatnonzero(row))) for row in truth]
    assert_allclose(numbers(dataset), features, rtol=1e-6)


def test_long_numeric_ids_are_exact_and_no_feature(write):
    path = write(
        "d.arff", arff_text([A, "doc_id numeric", X], [f"1,{20240001 + row},2" for row in range(3)], "r: -C 1")
    )
    assert list(read(path, id="doc_id").ids) == ["20240001", "20240002", "20240003"]
    assert read(path).inputs.names == ["x"]
