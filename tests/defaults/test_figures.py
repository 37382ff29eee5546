"""A figure means what it says."""

import pytest

import mlx
from mlx.datasets import ReadOptions, read_splits
from mlx.members.folds import assign_folds
from tests.defaults.helpers import TOOLS, measurements, orders, train


@pytest.fixture(scope="module")
def perfect():
    return train(orders(320), text="text", folds=1, epochs=25).model


def test_a_perfect_model_scores_one_on_rows_with_few_of_its_labels(perfect):
    found = mlx.evaluate(perfect, orders(60, TOOLS[:2], seed=1)).metrics
    assert [found[key] for key in ("macro_f1", "micro_f1", "example_f1")] == [1, 1, 1]
    assert found["macro_f1_all_labels"] == pytest.approx(2 / 8)


def test_a_true_label_that_the_model_lacks_is_a_miss(perfect):
    rows = orders(80, seed=1)
    evaluation = mlx.evaluate(perfect, rows.assign(labels=rows.labels.replace("", "parcel")))
    assert evaluation.metrics["micro_recall"] == evaluation.metrics["subset_accuracy"] == 0.5
    assert evaluation.metrics["macro_f1"] == pytest.approx(8 / 9)
    assert evaluation.by_label.loc["parcel", "recall"] == 0


def test_unlabelled_rows_are_never_held_out(write):
    rows = measurements(300, cut=-1)
    rows.loc[100:, "labels"] = ""
    training = read_splits(write("t.csv", rows.to_csv(index=False)), None, None, ReadOptions(blank="unknown")).train
    folds = assign_folds(training, 5, 0.2, False, 0)
    assert (folds[100:] < 0).all() and (folds[:100][rows.labels[:100] != ""] >= 0).all()


@pytest.mark.parametrize("measure", ["precision", "recall"])
def test_a_goal_holds_on_new_rows(measure):
    rows = measurements(6000, labels=12, cut=0.9, noise=0.45)
    model = train(rows[:1000], decision=measure, folds=3).model
    evaluation = mlx.evaluate(model, rows[1000:])
    assert evaluation.metrics[f"micro_{measure}"] >= 0.9
    assert (evaluation.by_label[measure] >= 0.9).mean() >= 0.8
    assert evaluation.metrics["micro_f1"] > 0.35
