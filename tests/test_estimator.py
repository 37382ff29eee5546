import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import mlx
from tests import samples

QUICK = {"epochs": 8, "folds": 2, "lr": 0.01, "encoder_options": {"hidden": 32, "linear": 8}}
Y, NEW_Y = samples.truth(150).astype(int), samples.truth(60, seed=1).astype(int)

NOT_APPLICABLE = {"check_classifier_multioutput": "it expects a cut at 0.5"}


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
