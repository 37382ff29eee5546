"""What would flatter a run's figures."""

import numpy as np
import pandas as pd
import pytest

from mlx.datasets import Dataset, Labels, ReadOptions, as_inputs, read_splits
from mlx.members.folds import assign_folds
from tests import samples
from tests.cli.test_commands import metrics


def test_copies_of_a_row_do_not_flatter_the_validation_figures(cli, write, tmp_path):
    random = np.random.default_rng(0)
    texts = [" ".join(f"w{word}" for word in random.integers(2000, size=12)) for _ in range(150)]
    frame = pd.DataFrame({"text": texts}).join(pd.DataFrame(samples.truth(150), columns=samples.NAMES))
    write("t.csv", pd.concat([frame] * 4).to_csv(index=False))
    notes = cli("train", "data.train=t.csv", "data.text=text", "data.labels=*", "out=run").err
    assert "600 rows have the same input as another" in notes
    assert metrics(tmp_path / "run")["val"]["macro_auc"] < 0.62


@pytest.mark.parametrize("folds", [1, 5])
def test_copies_join_the_groups_that_they_are_in(folds):
    data = samples.dataset(rows=200)
    data.inputs.numbers[100:] = data.inputs.numbers[:100]
    groups = (np.arange(200) // 2).astype(str)
    fold_of_row = assign_folds(Dataset("t", data.ids, data.inputs, data.labels, groups), folds, 0.2, False, 0)
    assert (fold_of_row[:100] == fold_of_row[100:]).all() and (fold_of_row[::2] == fold_of_row[1::2]).all()
    assert len(set(fold_of_row)) == max(folds, 2)


def test_a_table_of_few_values_is_split_as_usual():
    frame = pd.DataFrame({"shop": [f"s{row % 30}" for row in range(600)]})
    data = Dataset("t", np.arange(600), as_inputs(frame), Labels.from_matrix(samples.NAMES, samples.truth(600)))
    assert pd.Series(assign_folds(data, 5, 0.2, False, 0)).groupby(frame["shop"]).nunique().min() > 1


@pytest.mark.parametrize(
    "leak",
    [
        lambda frame, red: frame["labels"],
        lambda frame, red: 1 - red,
        lambda frame, red: red * np.exp(3 * frame["x4"]),
        lambda frame, red: frame["x4"].where(red),
        lambda frame, red: np.where(red, "team ", "desk ") + (frame.index % 4).astype(str),
        None,
    ],
    ids=["copy", "negated", "zero or not", "missing or not", "category", "none"],
)
def test_a_column_that_repeats_a_label_is_no_feature_unless_it_is_named(leak, tmp_path, caplog):
    frame = pd.read_csv(samples.write_table(tmp_path / "t.csv", rows=200), dtype={"id": str}).fillna("")
    frame["extra"] = leak(frame, frame["labels"].str.contains("red")) if leak else list("abcde") * 40
    frame.to_csv(tmp_path / "t.csv", index=False)
    is_feature = "extra" in read_splits(tmp_path / "t.csv", None, None, ReadOptions()).train.inputs.columns
    assert ("'extra'" in caplog.text) == bool(leak)
    assert is_feature == (not leak or frame["extra"].iloc[0] in ("team 0", "desk 0"))  # A cause says more than a copy.
    assert (
        "extra"
        in read_splits(tmp_path / "t.csv", None, None, ReadOptions(features=["*", "extra"])).train.inputs.columns
    )


def test_groups_that_the_test_file_shares_are_named(write, caplog):
    train, test = (
        write("a.csv", "site,x,labels\nn,1,a\ns,2,b\n"),
        write("b.csv", "site,x,labels\ns,3,a\ns,4,a\nw,5,b\n"),
    )
    read_splits(train, None, test, ReadOptions(group="site"))
    assert (
        "b.csv: 1 groups, with 2 of 3 rows, are also in the training data, which flatters its metrics: s" in caplog.text
    )


def test_a_label_without_a_negative_gets_a_warning_and_no_f1(cli, tmp_path):
    frame = pd.DataFrame(samples.raw_inputs("features", truth := samples.truth(80))).add_prefix("x")
    frame[["y_red", "y_green", "y_blue"]], frame["y_new"] = truth, np.where(np.arange(80) < 20, 1, np.nan)
    frame.to_csv("t.csv", index=False)
    assert (
        "have no negative: y_new"
        in cli("train", "data.train=t.csv", "data.labels=y_*", "data.blank=unknown", "trainer.epochs=1", "out=run").err
    )
    f1 = pd.read_csv("run/per_label_val.csv").set_index("label")["f1"]
    assert np.isnan(f1["y_new"])
    assert metrics(tmp_path / "run")["val"]["macro_f1"] == pytest.approx(f1.mean())
    assert f"<b>{f1.mean():.3f}</b>" in (tmp_path / "run/report.html").read_text()
