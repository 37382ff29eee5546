"""`audit`, `suggest`, and their answers on the way back into training."""

import numpy as np
import pandas as pd
import pytest

from mlx import MlxError
from mlx.calibration import HeldOut, Scored
from mlx.datasets import Dataset, Labels, ReadOptions, Splits, as_inputs, read
from mlx.datasets.answers import read_answers, with_answers
from mlx.datasets.dataset import row_keys
from mlx.labelling.picks import _covering, suggest
from mlx.labelling.suspects import suspects
from tests import samples
from tests.training.test_loop import trained

TRAIN = ("train", "data.train=t.csv", "data.text=text", "trainer.epochs=8", "trainer.folds=3")


def table(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def test_audit_finds_a_planted_error_and_an_answer_mends_it(cli, tmp_path):
    frame = table(samples.write_table(tmp_path / "t.csv", "text"))
    frame.loc[7, ["text", "labels"]] = ["=red red boat", ""]
    frame.to_csv("t.csv", index=False)
    cli(*TRAIN, "out=run")
    for name, given in enumerate(
        [["model=run"], ["data.train=t.csv", "data.text=text"], ["model=run", "data.train=t.csv"]]
    ):
        cli("audit", *given, f"out={name}.csv")
        assert table(f"{name}.csv").loc[0, ["id", "label", "given"]].tolist() == ["007", "red", "no"]
    audit = table("2.csv")
    assert audit["input"][0] == "'=red red boat"

    audit.loc[0, ["id", "answer"]] = ["7", " Yes"]  # As a spreadsheet in another locale saves it.
    audit.to_csv("2.csv", index=False, sep=";")
    assert "overwrite=true" in cli("audit", "model=run", "out=2.csv", status=1).err
    cli(*TRAIN, "data.answers=2.csv", "out=mended")
    cli("audit", "model=mended", "data.train=t.csv", "out=after.csv")
    assert "007" not in table("after.csv")["id"].tolist()


def test_audit_says_which_rows_it_cannot_judge(cli, tmp_path):
    samples.write_table(tmp_path / "t.csv", "text")
    samples.write_table(tmp_path / "other.csv", "text", seed=5)
    cli(*TRAIN[:-1], "trainer.folds=1", "out=run")
    assert "96 training rows were never held out" in cli("audit", "model=run", "out=a.csv").err
    assert "data.input=" in cli("audit", "model=run", "data.train=other.csv", "out=b.csv", status=1).err
    assert "96 of its 120 rows are training rows" in cli("audit", "model=run", "data.input=t.csv", "out=seen.csv").err
    assert "The model doubts" in cli("audit", "model=run", "data.input=other.csv", "out=b.csv").out


def test_a_rows_other_labels_expose_an_error_that_its_input_cannot():
    truth = np.eye(4)[np.arange(400) % 4]
    truth[5, 0], truth[6, 1] = 1, np.nan
    found = suspects(HeldOut(Scored(np.full((400, 4), -1.1, np.float32)), Labels.from_matrix(list("abcd"), truth)), 0)
    assert (set(found.rows[:2]), len(found.rows)) == ({5}, 1599)


def test_a_positive_outside_its_shortlist_is_suspect():
    scored = Scored(np.array([[3, -4]], np.float32), columns=np.array([[2, 0]]))
    found = suspects(HeldOut(scored, Labels.from_matrix(list("abc"), np.array([[0, 1, 1]]))))
    assert (found.labels.tolist(), found.doubt.tolist()) == ([1], [pytest.approx(1 / (1 + np.exp(-4)))])


def test_lazy_covering_is_the_plain_greedy_one():
    reach, picks = np.random.default_rng(0).random((30, 30)) ** 8, []
    for _ in range(8):
        picks.append(max(range(30), key=lambda pick: reach[[*picks, pick]].max(axis=0).sum()))
    found = list(_covering(reach.__getitem__, 30))
    assert (found[:8], sorted(found)) == (picks, list(range(30)))


def test_suggestions_are_uncertain_and_do_not_repeat_one_question():
    model = trained(epochs=30).model
    unsure, sure = [[1.5, 1.5, 4, 0, 0]] * 6 + [[-1, 1.5, 1.5, 0, 0]], [[5, -2, 5, 0, 0], [-2, -2, -2, 0, 0]] * 10
    picks = suggest(model, Dataset("pool", np.arange(27), as_inputs(np.array(unsure + sure))), 2)
    assert sorted(picks.rows) == [0, 6]


def test_picked_rows_are_answered_and_join_training(cli, tmp_path):
    samples.write_table(tmp_path / "t.csv", "text")
    pool = table(samples.write_table(tmp_path / "pool.csv", "text", 40, seed=1)).set_index("id")
    pool[["text"]].to_csv("pool.csv")
    cli(*TRAIN, "out=run")
    cli("suggest", "model=run", "data.input=pool.csv", "count=5", "out=todo.csv")
    todo = table("todo.csv")
    assert todo["input"].tolist() == pool["text"][todo["id"]].tolist()
    assert "no line is answered" in cli(*TRAIN, "data.answers=todo.csv", status=1).err
    todo["labels"] = ["red|Blue", "[]", "", "green", "?"]
    todo.to_excel("todo.xlsx", index=False)
    assert "data.pool=" in cli(*TRAIN, "data.answers=todo.xlsx", status=1).err
    assert "add 3 training rows" in cli(*TRAIN, "data.answers=todo.xlsx", "data.pool=pool.csv", "out=next").err
    pool[["text"]][::-1].rename(index="new{}".format).to_csv("renamed.csv")
    assert (
        "add 3 training rows" in cli(*TRAIN, "data.answers=todo.xlsx", "data.pool=[t.csv,renamed.csv]", "out=moved").err
    )
    cli("suggest", "model=next", "data.input=pool.csv", "data.answers=todo.xlsx", "count=99", "out=more.csv")
    assert set(pool.index) - set(table("more.csv")["id"]) == set(todo["id"][[0, 1, 3]])
    assert "every label is unknown" in cli("suggest", "model=run", "data.input=pool.csv", "unit=cells", "out=c.csv").err


def test_only_unknown_cells_are_picked(cli, write):
    write(
        "t.csv", "x,a,b\n" + "".join(f"{row / 3},{row % 2},{'' if row in (4, 9) else row // 15}\n" for row in range(30))
    )
    cli("train", "data.train=t.csv", "data.labels=[a,b]", "trainer.epochs=1", "out=run")
    cli("suggest", "model=run", "data.input=t.csv", "unit=cells", "out=todo.csv")
    assert sorted(table("todo.csv")[["id", "label"]].to_numpy().tolist()) == [["4", "b"], ["9", "b"]]


def test_answers_go_in_as_partial_labels(write):
    train = read(write("t.csv", "x,town,labels\n0.5,Oslo,=a\n1.5,Lima,b\n"))
    pool = read(write("pool.csv", "x,town\n2.5,Rome\n3.5,Oslo\n"), role="input")
    (first, _), (_, last) = row_keys(train), row_keys(pool)
    path = write("a.csv", f"key,label,answer\n{last},'=a,yes\n{first},b,no\n{first},b,1\n{last},b,\n")
    merged = with_answers(Splits(train), [pool], read_answers([path], train.truth.names)).train
    np.testing.assert_array_equal(merged.truth.dense(), [[1, 1], [0, 1], [1, np.nan]])
    assert merged.inputs.numbers.ravel().tolist() == [0.5, 1.5, 3.5]
    assert merged.inputs.categories["town"].tolist() == ["Oslo", "Lima", "Oslo"]


def test_a_pool_row_keeps_its_labels_and_a_test_row_stays_one(write):
    options = ReadOptions(labels=["a", "b", "c"])
    train, pool, test = (
        read(write(f"{name}.csv", f"x,a,b,c\n{row}\n"), options)
        for name, row in [("train", "0.5,1,0,0"), ("pool", "1.5,1,?,?"), ("test", "2.5,0,0,1")]
    )
    path = write("a.csv", f"key,label,answer\n{row_keys(pool)[0]},b,no\n{row_keys(test)[0]},a,yes\n")
    merged = with_answers(Splits(train, None, test), [pool, test], read_answers([path], train.truth.names))
    np.testing.assert_array_equal(merged.train.truth.dense(), [[1, 0, 0], [1, 0, np.nan]])
    np.testing.assert_array_equal(merged.test.truth.dense(), [[1, 0, 1]])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("key,label,answer\nk,red,maybe\n", "line 2, column 'answer': 'maybe' is not an answer"),
        ("key,labels\nk,\nk,red|gren\n", "line 3.*did you mean 'green'"),
        ("id,label,answer\n1,red,yes\n", "no column 'key'"),
        ("key,labels\nk,é\n".encode("cp1252"), "save it as CSV UTF-8"),
    ],
)
def test_a_bad_answer_is_named(content, cause, write):
    with pytest.raises(MlxError, match=cause):
        read_answers([write("a.csv", content)], samples.NAMES)
