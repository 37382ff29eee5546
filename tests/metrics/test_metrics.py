import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from scipy import sparse
from sklearn import metrics as sk

from mlx import MlxError, metrics
from mlx.metrics import ranks
from mlx.metrics.reliability import Reliability
from tests.strategies import cases


def assert_matches(found, expected):
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-6)


@given(cases())
def test_set_metrics_equal_scikit_learn(case):
    truth, scores = case
    y, chosen = truth.astype(int), (scores >= 0.5).astype(int)
    expected = {
        "subset_accuracy": sk.accuracy_score(y, chosen),
        "hamming_loss": sk.hamming_loss(y, chosen),
        "example_accuracy": sk.jaccard_score(y, chosen, average="samples", zero_division=1),
        "macro_accuracy": (y == chosen).mean(),
        "micro_accuracy": (y == chosen).mean(),
        "macro_f1_all_labels": sk.f1_score(y, chosen, average="macro", zero_division=0),
    }
    in_use, is_rightly_empty = np.flatnonzero((y | chosen).any(axis=0)), ~(y | chosen).any(axis=1)
    assume(len(in_use))
    for ours, theirs in [("macro", "macro"), ("micro", "micro"), ("example", "samples")]:
        labels = in_use if ours == "macro" else None
        values = sk.precision_recall_fscore_support(y, chosen, average=theirs, zero_division=0, labels=labels)[:3]
        values = np.array(values) + (is_rightly_empty.mean() if ours == "example" else 0)
        expected |= dict(zip([f"{ours}_precision", f"{ours}_recall", f"{ours}_f1"], values, strict=False))
    assert_matches(metrics.evaluate(truth, scores), expected)


@given(cases())
def test_ranking_metrics_equal_scikit_learn(case):
    truth, scores = case
    y, rows = truth.astype(int), truth.any(axis=1)
    some, both = np.flatnonzero(y.any(axis=0)), np.flatnonzero(y.any(axis=0) & ~y.all(axis=0))
    expected = {
        "map": np.mean([sk.average_precision_score(y[:, j], scores[:, j]) for j in some]),
        "macro_auc": np.mean([sk.roc_auc_score(y[:, j], scores[:, j]) for j in both]),
        "map_skipped_labels": y.shape[1] - len(some),
        "macro_auc_skipped_labels": y.shape[1] - len(both),
        "micro_auc": sk.roc_auc_score(y.ravel(), scores.ravel()),
        "lrap": sk.label_ranking_average_precision_score(y[rows], scores[rows]),
        "ranking_loss": sk.label_ranking_loss(y[rows], scores[rows]),
        "coverage": sk.coverage_error(y[rows], scores[rows]) - 1,
        **{f"ndcg@{k}": sk.ndcg_score(y[rows], scores[rows], k=k) for k in (1, 3, 5)},
    }
    assert_matches(metrics.evaluate(truth, scores), expected)


@given(cases(unknown=True))
def test_unknown_cells_are_as_if_absent(case):
    truth, scores = case
    known, chosen = ~np.isnan(truth), scores >= 0.5
    rows = [(y[k], s[k]) for y, s, k in zip(truth, scores, known, strict=True) if (y == 1).any()]
    columns = [(y[k], s[k]) for y, s, k in zip(truth.T, scores.T, known.T, strict=True) if (y == 1).any()]
    expected = {
        "map": np.mean([sk.average_precision_score(y, s) for y, s in columns]),
        "micro_f1": sk.f1_score(truth[known], chosen[known], zero_division=0),
        "micro_auc": sk.roc_auc_score(truth[known], scores[known]),
        "hamming_loss": (truth != chosen)[known].mean(),
        "lrap": np.mean([np.mean([y[s >= score].mean() for score in s[y == 1]]) for y, s in rows]),
        "coverage": np.mean([(s >= s[y == 1].min()).sum() - 1 for y, s in rows]),
        "one_error": np.mean([(y[s == s.max()] == 0).any() for y, s in rows]),
    }
    found = metrics.evaluate(truth, scores)
    assert_matches(found, expected)
    assert_matches(metrics.evaluate(truth, np.where(known, scores, 7 - scores)), found)


def test_top_k_by_hand():
    truth = [[1, 0, 1, 0], [0, 0, 0, 1], [0, 0, 0, 0]]
    scores = [[0.9, 0.8, 0.7, 0.1], [0.5, 0.2, 0.1, 0.5], [0.4, 0.3, 0.2, 0.1]]
    expected = {
        "p@1": (1 + 0.5 + 0) / 3,
        "r@1": (0.5 + 0.5) / 2,
        "p@3": (2 / 3 + 1 / 3) / 3,
        "r@3": 1,
        "one_error": 0.5,
    }
    assert_matches(metrics.evaluate(sparse.csr_array(truth), scores), expected)


def test_per_label_table_by_hand():
    table = metrics.per_label([[1, 0], [1, 0], [0, np.nan]], [[0.9, 0.1], [0.2, 0.7], [0.4, 0.9]])
    assert table["support"].tolist() == [2, 0]
    assert table["predicted"].tolist() == [1, 1]
    assert table["f1"] == pytest.approx([2 / 3, 0])
    assert table["ap"] == pytest.approx([(1 + 2 / 3) / 2, np.nan], nan_ok=True)


def test_reliability_by_hand():
    found = Reliability.of(np.array([[1, 0, 0, np.nan]]), np.array([[0.9, 0.9, 0.1, 0.5]]))
    assert found.brier == pytest.approx((0.01 + 0.81 + 0.01) / 3)
    assert found.calibration_error == pytest.approx((0.8 + 0.1) / 3)


def test_without_any_positive_ranking_is_undefined():
    found = metrics.evaluate(np.zeros((2, 3)), np.ones((2, 3)))
    assert np.isnan([found["map"], found["lrap"], found["coverage"]]).all()
    assert found["hamming_loss"] == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([[1, 0]], [[1]]), "shape"),
        (([[1, -1]], [[1, 0]]), r"\[0, 1\]"),
        (([[1, 0]], [[np.nan, 0]]), "NaN"),
        (([[1, 0]], [[1, 0]], [[0.3, 1]]), "0 and 1"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(MlxError, match=cause):
        metrics.evaluate(*arguments)


def test_data_frames_are_matched_by_name():
    truth = pd.DataFrame({"a": [1, 0, None], "b": [0, 1, 1]}, dtype="Int64")
    assert metrics.evaluate(truth, truth[["b", "a"]].fillna(1))["macro_f1"] == 1


@pytest.mark.parametrize("crowded", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_short_keys_for_rounded_scores_change_no_rank(dtype, crowded, monkeypatch):
    random = np.random.default_rng(0)
    truth = np.where(random.random((900, 50)) < 0.1, np.nan, random.random((900, 50)) < 0.2)
    scores = random.normal(np.nan_to_num(truth)).round(2).astype(dtype)
    scores[-1, -1] = 0.5 + 1e-6 * crowded
    keyed = ranks.Cells(truth, scores)
    assert (keyed.score_of_key is None) == crowded
    monkeypatch.setattr(ranks, "_short_keys", lambda scores: None)
    for axis in ("by_row", "by_label", "pooled"):
        found, expected = (vars(getattr(cells, axis)()) | {"label": 0} for cells in (keyed, ranks.Cells(truth, scores)))
        np.testing.assert_equal(found, expected)
