"""Hierarchies and descriptions, checked against the rows."""

import json

import pytest

import mlx
from mlx.base.errors import MlxError
from tests.datasets.helpers import parents, sets, splits

TREE = {("Grain", "Wheat"), ("Grain", "Rice"), ("Metal", "Gold")}
NODES = [(1, "", "Grain"), (2, 1, "Wheat"), (3, 1, "Rice"), (4, "", "Metal"), (5, 4, "Gold")]
BY_CHILD_IDS = [
    {"id": f"/{id}", "name": name, "child_ids": [f"/{n[0]}" for n in NODES if n[1] == id]} for id, _, name in NODES
]
OBO = "".join(f"[Term]\nid: X:{id}\nname: {name}\n" + f"is_a: X:{up} ! x\n" * bool(up) + "\n" for id, up, name in NODES)
SKOS = "@prefix s: <http://www.w3.org/2004/02/skos/core#> .\n" + "".join(
    f'<x:{id}> a s:Concept; s:prefLabel "{name}"@en, "a{name}"@de' + f"; s:broader <x:{up}>" * bool(up) + " .\n"
    for id, up, name in NODES
)


@pytest.fixture
def table(write):
    return lambda *cells, name="t.csv": write(
        name, "text,labels\n" + "".join(f"{name} {n},{cell}\n" for n, cell in enumerate(cells))
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("h.tsv", "A title\n\nUnique ID\tParent\tName\n" + "".join("\t".join(map(str, node)) + "\n" for node in NODES)),
        (
            "h.csv",
            "\ufeffid;parent_id;name\r\n" + "".join(f"{id};{float(up or 0)};{name}\r\n" for id, up, name in NODES),
        ),
        ("h.csv", "id,parent,name\n1,Grain,Wheat\n2,Grain,Rice\n3,Metal,Gold\n"),
        ("h.csv", "Grain,Wheat\nGrain,Rice\nMetal,Gold\n"),
        ("h.csv", "Level 1,Level 2\nGrain,Wheat\n,Rice\nMetal,Gold\n"),
        ("h.txt", "# A comment\nGrain > Wheat\nGrain > Rice\nMetal > Gold\n"),
        ("h.taxonomy", "Root\tGrain\tMetal\nGrain\tWheat\tRice\nMetal\tGold\n"),
        ("h.json", json.dumps(BY_CHILD_IDS)),
        (
            "h.json",
            json.dumps({"categories": [{"id": id, "parentId": up or None, "name": name} for id, up, name in NODES]}),
        ),
        ("h.json", json.dumps({id: {"parent": up or None, "name": name} for id, up, name in NODES})),
        ("h.jsonl", "".join(json.dumps({"parent": up, "child": name}) + "\n" for up, name in sorted(TREE))),
        ("h.yaml", "Wheat: Grain\nRice: Grain\nGold: Metal\n"),
        ("h.obo", OBO + "[Term]\nid: X:9\nname: unused\n"),
        ("h.ttl", SKOS),
    ],
)
def test_every_form_gives_the_same_tree(name, content, write, table):
    found = splits(table("Wheat", "Rice;Gold"), text="text", hierarchy=write(name, content)).train
    assert (parents(found), sets(found)) == (TREE, [{"Grain", "Wheat"}, {"Grain", "Rice", "Metal", "Gold"}])
    assert len(found.labels.names) == 5


def test_rows_may_go_by_ids_which_the_names_then_describe(write, table):
    found = splits(table("X:2", "X:5"), text="text", hierarchy=write("h.obo", OBO)).train
    assert found.labels.space.descriptions == {"X:2": "Wheat", "X:5": "Gold", "X:1": "Grain", "X:4": "Metal"}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("h.yaml", "[Wheat, Rice]", "gives no label a parent"),
        ("h.csv", "parent,child\n,Grain\nGrains,Wheat\nGrain,Rice\n", "the parent 'Grains', but the label 'Grain'"),
        ("h.csv", "parent,name\n,Grain\n1,Wheat\n1,Rice\n", "its parents are ids"),
        ("h.csv", "id,parent,name\n1,,Grain\n2,1,Wheat\n3,7,Rice\n", "line 4: no node has the id '7'"),
        ("h.csv", "Wheat,Grain\nRice,Grain\n", "upside down"),
        ("h.csv", "from,to\nGrain,Wheat\nGrain,Rice\n", "needs a header"),
        (
            "h.yaml",
            "Grain: &a [Wheat, Rice]\n"
            + "".join(f"n{n}: &a{n} [{f'*a{n - 1 or str()}, ' * 9}]\n" for n in range(1, 12)),
            "repeats its own parts",
        ),
        ("h.ttl", "<a> <b>", "is not valid RDF"),
    ],
)
def test_a_wrong_hierarchy_is_refused(name, content, message, write, table):
    with pytest.raises(MlxError, match=message):
        splits(table("Wheat", "Rice"), text="text", hierarchy=write(name, content))


def test_a_dict_that_contains_itself_is_refused(table):
    cyclic = {"Grain": ["Wheat"]}
    cyclic["Metal"] = cyclic
    with pytest.raises(MlxError, match="contains itself"):
        mlx.train(table("Wheat"), text="text", hierarchy=cyclic)


NAMESAKES = {"Billing": ["Refund", "Other"], "Shipping": ["Late", "Other"]}


@pytest.mark.parametrize("hierarchy", [NAMESAKES, "id,parent,name\n1,,Billing\n2,,Shipping\n3,1,Other\n4,2,Other\n"])
def test_a_name_under_two_parents_goes_by_the_rows_parent(hierarchy, table, write):
    hierarchy = write("h.csv", hierarchy) if isinstance(hierarchy, str) else hierarchy
    settings = {"text": "text", "hierarchy": hierarchy}
    found = splits(table("Billing;Other", "Shipping;Other"), test=table("Other;Shipping", name="new.csv"), **settings)
    assert sets(found.train) == [{"Billing", "Billing/Other"}, {"Shipping", "Shipping/Other"}]
    assert sets(found.test) == [{"Shipping", "Shipping/Other"}]
    assert sets(splits(table("Billing/Other"), **settings).train) == [{"Billing", "Billing/Other"}]
    with pytest.raises(MlxError, match="'Billing/Other'"):
        splits(table("Other", "Billing"), **settings)


def test_a_label_may_still_have_two_parents(table):
    found = splits(table("dog", "cow"), text="text", hierarchy={"pet": ["dog"], "mammal": ["dog", "cow"]}).train
    assert sets(found) == [{"dog", "pet", "mammal"}, {"cow", "mammal"}]


def test_the_separator_of_paths_does_not_separate_labels(table):
    assert sets(splits(table("a|b;c|d", "a|e"), text="text", hierarchy="|").train)[0] == {"a", "a|b", "c", "c|d"}


def test_a_very_deep_hierarchy_gets_its_report(table, tmp_path):
    chain = {f"n{depth}": [f"n{depth + 1}"] for depth in range(300)} | {"other": []}
    rows = table(*["n300", "other", "n150"] * 6)
    mlx.train(rows, text="text", hierarchy=chain, epochs=1, folds=2, out=tmp_path / "run", progress=False)
    assert "n300" in (tmp_path / "run/report.html").read_text()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("d.csv", "ROW_ID,CODE,SHORT,LONG_TITLE\n0,038.1,bl,blood germ\n1,401.9,pr,high pressure\n"),
        ("d.tsv", "<038.1>\tblood germ\n<401.9>\thigh pressure\n"),
        ("d.csv", "Our codes\n\nLabel;Description\n038.1;blood germ\n401.9;high pressure\n"),
        ("d.json", '[{"code": "038.1", "text": "blood germ"}, {"code": "401.9", "text": "high pressure"}]'),
    ],
)
def test_descriptions_find_their_columns(name, content, write, table):
    space = splits(table("038.1", "401.9"), text="text", descriptions=write(name, content)).train.labels.space
    assert space.descriptions == {"038.1": "blood germ", "401.9": "high pressure"}


@pytest.mark.parametrize(
    ("described", "message"),
    [
        (["0381", "billing"], "'0381' for the label '038.1'"),
        (["038.1", "biling"], "'biling' for the label 'billing'"),
        (["P1", "P2"], "it has 'P1', 'P2', and the rows have '038.1', 'billing'"),
    ],
)
def test_descriptions_that_match_no_label_show_both_spellings(described, message, table):
    with pytest.raises(MlxError, match=message):
        splits(table("038.1", "billing"), text="text", descriptions=dict.fromkeys(described, "a text"))
