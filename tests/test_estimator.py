import pickle

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch.utils.data import TensorDataset

import mlx
from mlx.datasets import Labels
from mlx.datasets.memory import guessed_roles
from mlx.members.linear import svm
from mlx.members.neural.batches import epoch_order
from tests import samples

QUICK = {"epochs": 8, "folds": 2, "lr": 0.01, "encoder_options": {"hidden": 32, "linear": 8}}
Y, NEW_Y = samples.truth(150).astype(int), samples.truth(60, seed=1).astype(int)

NOT_APPLICABLE = {"check_classifier_multioutput": "it expects a cut at 0.5"}
for form in ("dense", "sparse"):
    NOT_APPLICABLE[f"check_sample_weight_equivalence_on_{form}_data"] = "training depends on the order of the rows"


@parametrize_with_checks([mlx.MultiLabelClassifier(**QUICK)], expected_failed_checks=lambda _: NOT_APPLICABLE)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_defaults_are_those_of_the_command_line(cli, tmp_path):
    frame = pd.read_csv(samples.write_table(tmp_path / "t.csv", rows=40))
    cli("train", "data.train=t.csv", "out=run")
    X, names = frame.filter(like="x"), [cell.split("|") if cell else [] for cell in frame["labels"].fillna("")]
    classifier = mlx.MultiLabelClassifier().fit(X, names)
    assert list(classifier.classes_) == sorted(samples.NAMES)
    np.testing.assert_allclose(classifier.predict_proba(X), mlx.load(tmp_path / "run").predict_proba(X), atol=1e-4)


def test_in_a_pipeline_in_a_grid_search_and_pickled():
    pipeline = make_pipeline(TfidfVectorizer(), mlx.MultiLabelClassifier(**QUICK))
    grid = {"multilabelclassifier__head": ["linear", "cocoa"], "multilabelclassifier__epochs": np.array([6])}
    search = GridSearchCV(pipeline, grid, scoring="f1_macro", cv=2, error_score="raise").fit(
        samples.raw_inputs("text", Y), Y
    )
    texts = samples.raw_inputs("text", NEW_Y)
    assert f1_score(NEW_Y, search.predict(texts), average="macro") > 0.9
    assert np.array_equal(pickle.loads(pickle.dumps(search)).predict_proba(texts), search.predict_proba(texts))


@pytest.mark.parametrize("kind", ["features", "text", "image"])
def test_any_input_with_unknown_labels(kind):
    classifier = clone(mlx.MultiLabelClassifier(**QUICK))
    if kind == "image":
        classifier.set_params(encoder="cnn", encoder_options={"image_size": 8}, folds=1)
    partial = np.where(np.random.default_rng(7).random(Y.shape) < 0.2, np.nan, Y)
    classifier.fit(samples.raw_inputs(kind, Y), sparse.csr_array(partial))
    assert pickle.loads(pickle.dumps(classifier)).score(samples.raw_inputs(kind, NEW_Y, 1), NEW_Y) > 0.6


def test_labels_as_a_frame_an_array_or_joined_names():
    X, frame = samples.raw_inputs("features", Y), pd.DataFrame(Y, columns=samples.NAMES)
    classifier = mlx.MultiLabelClassifier(**QUICK).fit(X, frame)
    assert classifier.score(X, Y) == classifier.score(X, frame[samples.NAMES[::-1]]) > 0.5
    joined = pd.Series(["|".join(frame.columns[row > 0]) for row in Y])
    assert list(classifier.fit(X, joined).classes_) == sorted(samples.NAMES)


def test_dicts_hugging_face_columns_frames_with_text_and_torch_data_sets():
    texts, new_texts = samples.raw_inputs("text", Y), samples.raw_inputs("text", NEW_Y, 1)
    ids = [np.flatnonzero(row).tolist() for row in Y]
    features = datasets.Features(
        text=datasets.Value("string"), labels=datasets.List(datasets.ClassLabel(names=samples.NAMES))
    )
    columns = datasets.Dataset.from_dict({"text": texts, "labels": ids}, features)
    frame, new_frame = (pd.DataFrame({"body": own, "size": range(len(own))}) for own in (texts, new_texts))
    X, new_X = (torch.tensor(samples.raw_inputs("features", own, len(own))) for own in (Y, NEW_Y))
    rows, new_rows = (pd.DataFrame(own).add_prefix("x").assign(shop="a").to_dict("records") for own in (X, new_X))
    cases = [
        (rows, Y, new_rows),
        (columns["text"], columns["labels"], new_texts),
        (columns, None, datasets.Dataset.from_dict({"text": new_texts})),
        (texts, [list(np.flatnonzero(row)) for row in Y], new_texts),
        (frame, Y, new_frame),
        (frame[["body"]], Y, new_frame),
        (frame.to_dict("records"), Y, new_frame.to_dict("records")),
        (TensorDataset(X, torch.tensor(Y)), None, TensorDataset(new_X)),
        (TensorDataset(X), torch.tensor(Y), new_X),
    ]
    for inputs, labels, new in cases:
        classifier = mlx.MultiLabelClassifier(epochs=8, folds=2, lr=0.01).fit(inputs, labels)
        assert f1_score(NEW_Y, classifier.predict(new), average="macro") > 0.8
    assert list(classifier.set_params(epochs=1).fit(columns["text"], columns["labels"]).classes_) == samples.NAMES


def test_a_grid_search_over_one_option_with_a_torch_loss():
    classifier = mlx.MultiLabelClassifier(**QUICK, loss=torch.nn.BCEWithLogitsLoss())
    grid = {"encoder_options__dropout": [0.99, 0.1]}
    search = GridSearchCV(classifier, grid, scoring="average_precision", cv=2, error_score="raise")
    best = search.fit(samples.raw_inputs("features", Y), Y).best_estimator_
    assert best.encoder_options == {"hidden": 32, "linear": 8, "dropout": 0.1}
    assert best.get_params()["encoder_options__dropout"] == best.model_.architecture.encoder.options["dropout"]
    assert classifier.encoder_options == {"hidden": 32, "linear": 8}


def test_a_validation_set_is_what_calibrates():
    X, new_X = samples.raw_inputs("features", Y), samples.raw_inputs("features", NEW_Y, 1)
    classifier = mlx.MultiLabelClassifier(**QUICK | {"folds": 1})
    seldom = NEW_Y * (np.arange(len(NEW_Y)) % 4 == 0)[:, None]
    for truth in (NEW_Y, seldom):
        probabilities = classifier.fit(X, Y, X_val=new_X, y_val=truth).predict_proba(new_X)
        assert probabilities.mean() == pytest.approx(truth.mean(), abs=0.03)
    with pytest.raises(mlx.MlxError, match="y has 2 labels, but the model has 3"):
        classifier.fit(X, Y, X_val=new_X, y_val=NEW_Y[:, :2])


@pytest.mark.parametrize("kind", ["features", "text"])
def test_row_weights_decide_between_rows_that_disagree(kind):
    X, new_X = samples.raw_inputs(kind, np.vstack([Y, Y, Y])), samples.raw_inputs(kind, NEW_Y, 1)
    y, weights = np.vstack([Y, 1 - Y, 1 - Y]), np.repeat([30, 1, 1], len(Y))
    classifier, val = mlx.MultiLabelClassifier(**QUICK | {"folds": 1}), {"X_val": new_X, "y_val": NEW_Y}
    weighted, plain = (classifier.fit(X, y, sample_weight=own, **val).predict_proba(new_X) for own in (weights, None))
    assert roc_auc_score(NEW_Y, weighted) > 0.9 > 0.7 > roc_auc_score(NEW_Y, plain)


def test_a_weighted_row_comes_as_often_as_its_weight_says():
    weights, labels = np.array([2.5, 0.25, 0.25, 1]), Labels.from_matrix(["a"], np.ones((4, 1)))
    orders = (epoch_order(labels, 0, np.random.default_rng(seed), weights) for seed in range(400))
    counts = np.array([np.bincount(order, minlength=4) for order in orders])
    assert (abs(counts - weights) < 1).all() and counts.mean(axis=0) == pytest.approx(weights, abs=0.06)


def test_the_svm_takes_a_weight_as_so_many_copies():
    X, repeats = sparse.csr_array(samples.raw_inputs("features", Y), dtype=np.float32), np.arange(len(Y)) % 3 + 1
    copies = np.repeat(np.arange(len(Y)), repeats)
    weighted, copied = svm.solve(X, Y, 0.01, row_weights=1.0 * repeats), svm.solve(X[copies], Y[copies], 0.01)
    np.testing.assert_allclose(np.vstack(weighted), np.vstack(copied), atol=2e-3)


@pytest.mark.parametrize(
    ("cell", "is_text"),
    [
        ("Hi, my printer is broken, number {}, please help, thanks", True),
        ("我的打印机坏了请帮忙{}", True),
        ("Al One, Cy Two, Bo Number{}", False),
        ("red, green, tag{}", False),
        ("March {}, 2024 14:05", False),
    ],
)
def test_which_columns_of_a_frame_are_taken_for_texts(cell, is_text):
    assert guessed_roles(pd.DataFrame({"a": map(cell.format, range(30))})) == ({"text": "a"} if is_text else {})


def test_label_columns_are_matched_by_name_or_refused():
    X, frame = samples.raw_inputs("features", Y), pd.DataFrame(Y, columns=samples.NAMES)
    classifier = mlx.MultiLabelClassifier(**QUICK).fit(X, frame)
    assert classifier.score(X, frame.iloc[:, ::-1].rename(columns=str.upper)) == classifier.score(X, Y)
    with pytest.raises(mlx.MlxError, match="no column for the labels red"):
        classifier.score(X, frame.rename(columns={"red": "pink"}))
