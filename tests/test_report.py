import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics as sk

from mlx.calibration import Calibration, HeldOut, Scored
from mlx.datasets import Labels
from mlx.evaluation import evaluate
from mlx.metrics import bootstrap
from mlx.model import Support
from mlx.report import write_report
from mlx.report.findings import THRESHOLDS, Findings
from tests import samples
from tests.cli.test_commands import metrics
from tests.training.test_loop import trained

NASTY = "<img src=x onerror=alert(1)></script>"


def judged(truth, logits, cut=0.3):
    """A model with these labels that takes the logits as they are, and its evaluation."""
    model, count = trained(epochs=1).model, truth.shape[1]
    labels = Labels.from_matrix([f"label {j}" for j in range(count)], truth)
    held_out = HeldOut(Scored(logits.astype(np.float32)), labels)
    model = replace(
        model,
        schema=replace(model.schema, labels=labels.names),
        support=Support.of(labels),
        decider=replace(
            model.decider, calibration=Calibration(np.ones(count, np.float32), np.zeros(count, np.float32))
        ),
    ).with_rule({"_target_": "fixed", "threshold": cut}, held_out)
    return model, evaluate(model, held_out)


def problem(rows=80, labels=4):
    random = np.random.default_rng(0)
    truth = (random.random((rows, labels)) < 0.3).astype(float)
    return truth, np.round(random.normal(2 * truth - 1.5), 1) + 0.01


def test_a_replicate_is_scikit_learns_weighted_metric():
    (truth, scores), weights = problem(), next(bootstrap.random_weights(np.arange(80)))
    found = bootstrap.f1_scores(weights, sparse.csr_array(truth), sparse.csr_array(1.0 * (scores > 0)))
    for average in ("macro", "micro"):
        expected = sk.f1_score(truth, scores > 0, average=average, sample_weight=weights[:, 7])
        assert found[f"{average}_f1"][7] == pytest.approx(expected, abs=1e-5)
    expected = sk.average_precision_score(truth[9:], scores[9:], sample_weight=weights[9:, 7])
    truth[:9] = np.nan
    assert bootstrap.ranking_means(weights, truth, scores)["map"][7] == pytest.approx(expected, abs=1e-5)


def test_the_interval_the_gain_and_the_curves():
    truth, logits = problem(rows=600)
    findings = Findings(judged(truth, logits)[1])
    headline, share = findings.headline(), findings.evaluation.metrics["subset_accuracy"]
    width = headline["subset_accuracy"].high - headline["subset_accuracy"].low
    assert width == pytest.approx(2 * 1.96 * np.sqrt(share * (1 - share) / 600), rel=0.2)
    assert all(
        headline[name].low < headline[name].value < headline[name].high for name in ("macro_f1", "map", "macro_f1_gain")
    )

    def f1(cut, average="macro"):
        return sk.f1_score(truth, 1 / (1 + np.exp(-logits)) >= cut, average=average)

    assert headline["macro_f1_gain"].value == pytest.approx(f1(0.3) - f1(0.5))
    for place in (0, 20, 48):
        assert findings.f1_curves()["micro_f1"][place] == pytest.approx(f1(THRESHOLDS[place], "micro"))
        assert findings.f1_curves()["labels"][:, place] == pytest.approx(f1(THRESHOLDS[place], None))


def test_the_interval_of_macro_f1_holds_its_value_where_labels_have_one_row():
    truth = np.eye(400)
    found = Findings(judged(truth, 9 * (truth + np.roll(truth, 1, 0) + np.roll(truth, 2, 0)) - 5)[1]).headline()
    assert found["macro_f1"].low < found["macro_f1"].value == 0.5 < found["macro_f1"].high


def test_confusions_and_worst_rows_skip_unknown_cells():
    truth = np.array([[1, 0, 0], [1, 0, 0], [1, np.nan, 0], [0, 0, 1]])
    findings = Findings(judged(truth, np.array([[-3, 2, -9], [-9, 9, -9], [-2, 30, -9], [-5, -5, 5]]))[1])
    assert findings.confusions() == [(0, 1, 2, 3)]
    assert findings.worst_rows().tolist() == [1, 0, 2]


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


def opened(browser, path):
    """The page, and a list that gathers errors, dialogs and requests for other files."""
    page, events = browser.new_page(), []
    page.on("pageerror", lambda error: events.append(error))
    page.on("dialog", lambda dialog: (events.append(dialog), dialog.dismiss()))
    page.on("request", lambda request: request.url == path.as_uri() or events.append(request.url))
    page.goto(path.as_uri())
    return page, events


def column(page, number):
    return page.locator(f"#labels tbody td:nth-child({number})").all_inner_texts()


def test_a_runs_report_in_a_browser(browser, cli, tmp_path):
    frame = pd.read_csv(samples.write_table(tmp_path / "t.csv", "text")).fillna("")
    frame["labels"] = frame["labels"].str.replace("red", NASTY).str.replace("blue", "天气")
    frame.loc[:9, "text"] = f"{NASTY} 下雨 {{{{ 7 * 7 }}}}"
    frame.to_csv(tmp_path / "t.csv", index=False)
    cli("train", "data.train=t.csv", "data.text=text", "trainer.epochs=3", "out=run")
    page, events = opened(browser, tmp_path / "run" / "report.html")
    assert page.locator("#headline b").first.inner_text() == f"{metrics(tmp_path / 'run')['val']['macro_f1']:.3f}"
    assert sorted(column(page, 1)) == [NASTY, "green", "天气"]
    assert f"{NASTY} 下雨 {{{{ 7 * 7 }}}}" in page.locator("#mistakes p").all_inner_texts()
    for name in (NASTY, "天气"):
        page.locator("#labels td", has_text=name).click()
        assert page.locator("#curves .own text").text_content() == name
    assert (page.locator("img").count(), events) == (0, [])


def test_thousands_of_labels_stay_small_and_sort(browser, tmp_path):
    model, evaluation = judged(*problem(rows=30, labels=3000))
    images = samples.dataset("image", 30).inputs
    write_report(tmp_path / "r.html", model, "test", evaluation, range(30), images)
    assert (tmp_path / "r.html").stat().st_size < 500_000
    page, events = opened(browser, tmp_path / "r.html")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [16] * 24
    scores = sorted(evaluation.per_label["f1"])
    for expected in (scores[:15], scores[::-1][:15]):
        page.get_by_role("button", name=re.compile("^F1")).click()
        assert column(page, 6) == [f"{value:.3f}" for value in expected]
    page.fill("#filter", "label 2999")
    assert (column(page, 1), events) == (["label 2999"], [])
