"""Hierarchies, descriptions and association rules, as they are read."""

import numpy as np
import pytest

from mlx import MlxError
from mlx.datasets import Labels, LabelSpace, ReadOptions, read_splits
from mlx.datasets.labels.associations import associations, mined_hierarchy
from mlx.datasets.labels.hierarchy import Hierarchy, conformed_labels, with_denials
from tests.datasets.helpers import sets

ROWS = "u,labels\n1,dog\n2,cat|toy\n3,toy\n"
PARENTS = {"dog": ["pet"], "cat": ["pet"], "pet": ["animal"]}
CLUS = "@relation r\n@attribute u numeric\n@attribute class hierarchical {}\n@data\n1,{}\n2,?\n"
nan = np.nan


def splits(train, test=None, **options):
    return read_splits(train, None, test, ReadOptions(**{key: str(value) for key, value in options.items()}))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("h.csv", "\ufeffChild;Parent\r\ndog;pet\r\nCat ;pet\r\npet;animal\r\ntoy;\r\n"),
        ("h.tsv", "parent\tchild\n\ttoy\nanimal\tpet\npet\tdog\npet\tcat\n"),
        ("h.json", '{"animal": {"pet": ["dog", "cat"]}, "toy": null}'),
        ("h.json", '[{"name": "animal", "children": [{"name": "pet", "children": ["dog", "cat"]}]}, "toy"]'),
        ("h.yaml", "animal: [pet]\npet:\n  - dog\n  - cat\ntoy:\n"),
    ],
)
def test_each_layout_gives_the_same_hierarchy(name, content, write):
    found = splits(write("t.csv", ROWS), write("test.csv", "u,labels\n4,cat\n"), hierarchy=write(name, content))
    assert found.train.truth.space.parents == PARENTS
    assert sets(found.train) == [{"dog", "pet", "animal"}, {"cat", "pet", "animal", "toy"}, {"toy"}]
    assert sets(found.test) == [{"cat", "pet", "animal"}]


def test_a_separator_in_the_names(write):
    train = splits(write("t.csv", "u,labels\n1,grain/wheat/durum\n2,oil\n"), hierarchy="/").train
    assert sets(train) == [{"grain", "grain/wheat", "grain/wheat/durum"}, {"oil"}]


@pytest.mark.parametrize(
    ("taxonomy", "cell", "expected"),
    [("1,1/a,1/a/x,2", "1/a/x", {"1", "1/a", "1/a/x"}), ("root/a,root/b,a/c,b/c,root/d", "c@d", set("abcd"))],
)
def test_clus_trees_and_graphs(taxonomy, cell, expected, write):
    train = splits(write("t.arff", CLUS.format(taxonomy, cell))).train
    assert sets(train)[0] == expected and np.isnan(train.truth.dense()[1]).all()
    with pytest.raises(MlxError, match="line 5: 'z' is not in the hierarchy"):
        splits(write("t.arff", CLUS.format(taxonomy, "z")))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("h.csv", "parent,child\ndog,cat\ncat,toy\ntoy,dog\n", "cycle: .*'dog' > 'cat'"),
        ("h.csv", "parent,child\npet,dgo\npet,cat\n,toy\n", "lacks the labels 'dog'.*did you mean 'dgo'"),
        ("h.csv", "up,down\npet,dog\n", "needs a header with the columns 'parent' and 'child'"),
        ("h.csv", "parent,child\npet,dog\ntoy,\n", "line 3.*is blank"),
        ("h.yaml", "pet: [dog]\ntoy:\npet: [cat]\n", "'pet' is there twice"),
        ("h.yaml", "pet: [dog\n", "is not valid YAML"),
        ("h.yaml", "dog: [cat, toy]\ncat: [dog]\n", "cycle"),
    ],
)
def test_errors_name_the_cause(name, content, message, write):
    with pytest.raises(MlxError, match=message):
        splits(write("t.csv", ROWS), hierarchy=write(name, content))


def test_positives_go_up_and_negatives_down_by_hand(caplog):
    space = LabelSpace(["pet", "dog", "cat", "animal"], PARENTS)
    given = Labels.from_matrix(
        ["pet", "dog", "cat"], np.array([[nan, 0.5, nan], [0, nan, nan], [nan, nan, 0], [0, 1, 0]])
    )
    expected = [[0.5, 0.5, nan, 0.5], [0, 0, 0, 0], [nan, nan, 0, nan], [1, 1, 0, 1]]
    np.testing.assert_array_equal(conformed_labels(given, space).dense(), expected)
    assert "1 cells say no to the parent" in caplog.text
    listed = Labels.from_matrix(["dog"], np.array([[nan], [0]]), listed=True)
    np.testing.assert_array_equal(conformed_labels(listed, space).dense()[:, :2], [[nan, nan], [0, 0]])
    assert Hierarchy.of(space).levels.tolist() == [2, 3, 3, 1]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("d.json", '{"Dog": "It barks.", "fish": "It swims."}'),
        ("d.csv", "label,description\ndog,It barks.\nfish,It swims.\ncat,\n"),
        ("d.tsv", "dog\tIt barks.\nfish\tIt swims.\n"),
    ],
)
def test_a_described_label_without_a_row_is_unknown(name, content, write):
    found = splits(
        write("t.csv", ROWS), write("test.csv", "u,labels\n4,fish\n5,dog\n"), descriptions=write(name, content)
    )
    assert found.train.truth.space.texts() == ["cat", "dog: It barks.", "toy", "fish: It swims."]
    assert found.train.truth.known_counts.tolist() == [3, 3, 3, 0] and sets(found.test) == [{"fish"}, {"dog"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [("dog,It barks.\nDog,It bites.\n", "is described twice"), ("code,meaning\nd1,It barks.\n", "label")],
)
def test_descriptions_without_a_header_are_checked_too(content, message, write):
    with pytest.raises(MlxError, match=f"d.csv.*{message}"):
        splits(write("t.csv", ROWS), descriptions=write("d.csv", content))


def test_a_persons_no_clears_the_descendants_and_a_yes_brings_the_ancestors():
    space = LabelSpace(["pet", "dog", "cat", "animal"], PARENTS)
    before, after = (
        Labels.from_matrix(space, np.array(rows))
        for rows in ([[1, 1, 0, 1], [0, 0, 0, 0]], [[0, 1, 0, 1], [0, 0, 1, 0]])
    )
    assert with_denials(Labels(space, before.matrix), after).dense().tolist() == [[0, 0, 0, 1], [1, 0, 1, 1]]


def test_association_rules_by_hand():
    rows = [[1, 1, 0]] * 10 + [[1, nan, 0]] * 4 + [[0, 1, 0]] * 6 + [[0, 0, 1]] * 20
    labels = Labels.from_matrix(["wheat", "grain", "oil"], np.array(rows))
    found = {
        (labels.names[rule.first], rule.relation, labels.names[rule.second]): rule[3:] for rule in associations(labels)
    }
    assert found == {
        ("wheat", "implies", "grain"): (10, 1),
        ("oil", "excludes", "grain"): (20, 1),
        ("oil", "excludes", "wheat"): (20, 1),
    }
    assert mined_hierarchy(labels) == {"grain": ["wheat"], "oil": []}


def test_independent_labels_have_no_rules():
    values = np.random.default_rng(0).random((2000, 12)) < np.geomspace(0.95, 0.01, 12)
    assert associations(Labels.from_matrix(list("abcdefghijkl"), values)) == []
