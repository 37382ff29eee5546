"""Every way to write bags gives the same bags."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import savemat

from mlx import MlxError
from mlx.datasets import as_inputs
from tests.datasets.helpers import read, sets

BAGS = [[[1, 2], [3, 4], [5, 6]], [[7, 8]]]
LINES = "shop,u,v,labels\na,1,2,x\nb,7,8,y\na,3,4,y\na,5,6,\n"
ARFF = """@relation shops
@attribute id {a,b}
@attribute bag relational
  @attribute u numeric
  @attribute v numeric
@end bag
@attribute x {0,1}
@attribute y {0,1}
@data
a,"1,2\\n3,4\\n5,6",1,1
b,"%s",0,1
"""


def as_lists(inputs):
    return [
        bag.tolist()
        for bag in np.split(sparse.csr_array(inputs.instances.numbers).toarray(), np.cumsum(inputs.sizes)[:-1])
    ]


def cells(*bags):
    column = np.empty((len(bags), 1), object)
    for row, bag in enumerate(bags):
        column[row, 0] = np.array(bag, float)
    return column


def test_each_layout_gives_the_same_bags(write, tmp_path):
    frame = pd.DataFrame({"parts": BAGS, "labels": [["x", "y"], ["y"]]})
    frame.to_parquet(tmp_path / "b.parquet")
    objects = frame.assign(parts=[[{"u": u, "v": v} for u, v in bag] for bag in BAGS])
    savemat(tmp_path / "b.mat", {"bags": cells(*BAGS), "targets": [[1, 1, -1], [-1, 1, -1]]})
    found = [
        read(write("b.csv", LINES), bag="shop"),
        read(write("b.jsonl", frame.to_json(orient="records", lines=True))),
        read(write("objects.jsonl", objects.to_json(orient="records", lines=True)), bag="parts"),
        read(tmp_path / "b.parquet"),
        read(write("b.arff", ARFF % "7,8"), labels=["x", "y"]),
        read(tmp_path / "b.mat"),
    ]
    for dataset in found:
        assert as_lists(dataset.inputs) == BAGS, dataset.source
        assert dataset.labels.dense()[:, :2].tolist() == [[1, 1], [0, 1]]
    assert found[0].ids.tolist() == found[4].ids.tolist() == ["a", "b"]
    assert as_lists(as_inputs([np.array(bag) for bag in BAGS])) == BAGS


def test_a_list_of_texts_is_a_bag(write):
    rows = [{"text": ["hello", "it broke"], "labels": ["bug"]}, {"text": ["thanks"], "labels": []}]
    dataset = read(write("t.jsonl", "\n".join(map(json.dumps, rows))), text="text")
    assert (dataset.inputs.kinds, dataset.inputs.sizes.tolist()) == (["bag", "text"], [2, 1])
    assert sets(dataset) == [{"bug"}, set()]


def test_a_label_is_unknown_only_if_no_line_knows_it(write):
    dataset = read(write("b.csv", "shop,u,x,y\na,1,?,?\na,2,1,?\nb,3,0,?\nb,4,0,0\n"), bag="shop", labels=["x", "y"])
    np.testing.assert_array_equal(dataset.labels.dense(), [[1, np.nan], [0, 0]])


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("b.jsonl", '{"p":[[1,2]],"labels":["x"]}\n{"p":[],"labels":["x"]}', {}, "line 2.*empty bag"),
        ("b.jsonl", '{"p":[[1,2]],"labels":["x"]}\n{"p":[[1,2,3]],"labels":["x"]}', {}, "line 2"),
        ("b.csv", LINES + ",9,9,x\n", {"bag": "shop"}, "line 6.*is blank"),
        ("b.csv", "shop,u,s,labels\na,1,train,x\na,2,test,x\n", {"bag": "shop", "split": "s"}, "line 3.*another split"),
        ("b.csv", "shop,u,g,labels\na,1,p,x\na,2,q,x\n", {"bag": "shop", "group": "g"}, "line 3.*another group"),
        ("b.csv", "shop,u,t,labels\na,1,hi,x\n", {"bag": "shop", "text": "t", "features": ["u"]}, "one kind of input"),
        ("b.arff", ARFF % "", {"labels": ["x", "y"]}, "line 11.*empty bag"),
        ("b.arff", ARFF % "7,8\\n9", {"labels": ["x", "y"]}, "line 11, instance 2"),
    ],
)
def test_errors_name_the_place(name, content, options, message, write):
    with pytest.raises(MlxError, match=message):
        read(write(name, content), **options)
