"""Students, and bundles that run without torch."""

import json
import shutil
import subprocess
import sys
from importlib.metadata import distribution

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from sklearn.metrics import average_precision_score

import mlx
from mlx.bundle.tagger import Tagger
from mlx.serving import create_app
from tests import samples
from tests.cli.test_commands import lines
from tests.test_serving import encoded

NODE = samples.ROOT / "examples/node"
IN_PRODUCTION = """
import json, sys
sys.path += sys.argv[1:3]
from tagger import Tagger
print(json.dumps(Tagger(sys.argv[2]).predict(json.loads(sys.argv[3]))))
"""


@pytest.fixture(scope="module", autouse=True)
def few_made_up_rows():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mlx.training.distillation._ENOUGH_ROWS", 600)
        yield


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    """A folder with a teacher, its student and the student's bundle."""
    folder = tmp_path_factory.mktemp("texts")
    train, pool, test = (samples.write_table(folder / f"{seed}.csv", "text", 200, seed) for seed in range(3))
    (folder / "tree.yaml").write_text("warm: [red]\ngreen:\nblue:")
    settings = {"text": "text", "hierarchy": folder / "tree.yaml", "folds": 2, "progress": False}
    teacher = mlx.train(train, decision="micro_f1", out=folder / "teacher", **settings)
    student = mlx.distill(teacher, pool, test=test, max_mb=0.5, epochs=6, out=folder / "student", progress=False)
    mlx.export(student, folder / "bundle")
    return folder


@pytest.fixture(scope="module")
def in_production(tmp_path_factory):
    """Runs a bundle's own tagger.py in an interpreter that can import only the four packages."""
    packages = tmp_path_factory.mktemp("packages")
    for own in map(distribution, ["numpy", "onnxruntime", "tokenizers", "pillow"]):
        for name in {file.parts[0] for file in own.files} - {".."}:
            (packages / name).symlink_to(own.locate_file(name))

    def run(bundle, rows):
        command = [sys.executable, "-I", "-S", "-B", "-c", IN_PRODUCTION, packages, bundle, json.dumps(rows)]
        return json.loads(subprocess.check_output(command))

    return run


def assert_same(found, expected, tolerance=1e-4):
    assert [line["scores"] for line in found] == [pytest.approx(line["scores"], abs=tolerance) for line in expected]
    assert tolerance > 1e-3 or [line["labels"] for line in found] == [line["labels"] for line in expected]


def test_a_student_keeps_the_labels_and_the_rule_and_is_measured_on_peoples_labels(texts):
    teacher, student = mlx.load(texts / "teacher"), mlx.load(texts / "student")
    assert (student.labels, student.architecture.decision.name) == (teacher.labels, "micro_f1")
    assert sum(file.stat().st_size for file in (texts / "student/model").rglob("*")) < 0.5e6
    rows = pd.read_csv(texts / "2.csv", keep_default_na=False)
    assert all("warm" in names for names in student.predict(rows) if "red" in names)
    truth = [[name.replace("warm", "red") in cell for name in student.labels] for cell in rows["labels"]]
    expected = average_precision_score(truth, student.predict_proba(rows))
    figures = json.loads((texts / "student/student.json").read_text())["student"]
    assert expected > 0.95
    assert [value for name, value in figures.items() if name.startswith("map on")] == [
        pytest.approx(expected, abs=0.02)
    ]


def test_without_labelled_rows_only_agreement_is_shown(cli, tmp_path):
    samples.fit(samples.dataset(), folds=2).model.save("teacher")
    pd.DataFrame(samples.dataset(rows=200, seed=1).inputs.numbers).to_csv("pool.csv", index=False)
    command = ["distill", "model=teacher", "data.pool=pool.csv", "trainer.epochs=5"]
    shown = cli(*command, "out=small").out
    assert "agreement with the teacher" in shown and "map" not in shown and ".partial" not in shown
    student, new = mlx.load("small"), samples.dataset(rows=100, seed=2)
    assert student.folds == 1 and average_precision_score(new.labels.dense(), student.predict_proba(new.inputs)) > 0.9
    assert "holds the teacher" in cli("distill", "model=small", "data.pool=pool.csv", "out=small", status=1).err
    assert "max_mb" in cli(*command, "encoder.hidden=9000", "max_mb=0.1", "out=large", status=1).err
    assert not (tmp_path / "large/model").exists()


def test_a_text_student_and_a_tfidf_model_run_without_torch(texts, in_production, tmp_path):
    rows = ["A RED boat!", "Ｇreen\r\nhouse 红色", "", "blue " * 600]
    mlx.export(texts / "teacher", tmp_path / "tfidf")
    for model, bundle in {"student": texts / "bundle", "teacher": tmp_path / "tfidf"}.items():
        assert_same(in_production(bundle, rows), list(mlx.load(texts / model).lines(rows)))
        examples = lines(bundle / "examples.jsonl")
        assert_same(Tagger(bundle).predict([line["input"] for line in examples]), examples)


def test_several_inputs_run_without_torch_and_are_served(in_production, cli, tmp_path):
    samples.write_table(tmp_path / "t.csv", "combined", 60)
    cli("train", "data.train=t.csv", *samples.OVERRIDES["combined"], "trainer.epochs=2", "trainer.folds=1", "out=run")
    cli("export", "model=run", "out=bundle")
    cli("predict", "model=run", "data.input=t.csv", "out=p.jsonl")
    rows, expected = json.loads(pd.read_csv("t.csv")[:8].to_json(orient="records")), lines(tmp_path / "p.jsonl")[:8]
    assert_same(found := in_production(tmp_path / "bundle", rows), expected, 0.02)
    client = TestClient(create_app("bundle"))
    assert "no path or URL" in client.post("/predict", json={"inputs": rows}).json()["detail"]
    sent = [row | {"photo": row["photo"] and encoded((tmp_path / row["photo"]).read_bytes())} for row in rows]
    assert_same(client.post("/predict", json={"inputs": sent}).json()["predictions"], found)
    examples = (tmp_path / "bundle/examples.jsonl").read_text()
    assert not any(encoded(file.read_bytes()) in examples for file in tmp_path.glob("*.png"))


def test_node_runs_the_text_student(texts):
    if not (shutil.which("node") and (NODE / "node_modules").is_dir()):
        pytest.skip("needs Node, and npm install in examples/node")
    assert b"examples agree" in subprocess.check_output(["node", NODE / "check.js", texts / "bundle"])


def test_a_bundle_is_served_without_torch(texts):
    program = f"""
import sys
from fastapi.testclient import TestClient
from mlx.cli.commands.serve import run
from mlx.serving import create_app
print(TestClient(create_app({str(texts / "bundle")!r})).post("/predict", json={{"inputs": ["red"]}}).text)
assert not {{"torch", "pandas", "scipy"}} & set(sys.modules)
"""
    reply = json.loads(samples.python("-c", program))
    assert reply["model"] == mlx.load(texts / "student").id and "red" in reply["predictions"][0]["labels"]


@pytest.mark.parametrize("holds", [True, False])
def test_int8_is_kept_only_if_quality_holds(holds, tmp_path, monkeypatch, caplog):
    if not holds:
        monkeypatch.setattr("mlx.export.quantising._quantised_scores", lambda _, rows, __: np.ones((len(rows), 3), "f"))
    train, val = (samples.write_table(tmp_path / f"{seed}.csv", "features", 300, seed) for seed in range(2))
    run = mlx.train(train, encoder={"hidden": 4096}, folds=1, epochs=3, out=tmp_path / "run", progress=False)
    checked = mlx.export(run, tmp_path / "bundle", int8=True, val=val)
    assert checked.is_int8 == holds == ("stays in fp32" not in caplog.text)
    in_fp32 = (run.folder / "model/weights.safetensors").stat().st_size
    assert ((tmp_path / "bundle/model.onnx").stat().st_size < 0.6 * in_fp32) == holds
    rows, tagger = pd.read_csv(val).to_dict("records")[:20], Tagger(tmp_path / "bundle")
    scores = [list(line["scores"].values()) for line in tagger.predict(rows)]
    assert np.corrcoef(np.ravel(scores), run.model.predict_proba(rows).ravel())[0, 1] > 0.9
    assert tagger.predict(rows)[:1] == tagger.predict(rows[:1]) or not holds


def test_a_bundle_replaces_no_file_of_the_users(texts, cli, write):
    own = write("bundle/tagger.py", "mine")
    assert "overwrite=true" in cli("export", f"model={texts / 'student'}", "out=bundle", status=1).err
    assert own.read_text() == "mine"
    assert "is a bundle" in cli("predict", f"model={texts / 'bundle'}", "data.input=t.csv", status=1).err


def test_a_tables_gaps_mean_the_same_to_its_bundle(tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": random.normal(size=90), "town": random.choice(["Oslo", "None", "2", ""], 90)})
    rows["labels"] = np.where(rows["town"] == "", "gap", "town")
    model = mlx.train(rows, folds=1, epochs=5, out=tmp_path / "run", progress=False).model
    with pytest.raises(mlx.MlxError, match="a folder of its own"):
        mlx.export(model, tmp_path / "run")
    mlx.export(model, tmp_path / "bundle")
    gaps = [(np.nan, np.nan), ("NA", "?"), (pd.NA, pd.NA), (None, None), ("1.5", "None"), (1, "2.0")]
    new, tagger = [{"x": x, "town": town} for x, town in gaps], Tagger(tmp_path / "bundle")
    assert_same(tagger.predict(new), list(model.lines(new)))
    with pytest.raises(ValueError, match="column 'x'"):
        tagger.predict([{"x": "many", "town": "Oslo"}])


def test_a_student_takes_a_label_map(texts, tmp_path):
    settings = {"label_map": {"blue": "cold"}, "max_mb": 0.3, "epochs": 1, "progress": False}
    assert "cold" in mlx.distill(texts / "teacher", texts / "1.csv", out=tmp_path, **settings).model.labels
