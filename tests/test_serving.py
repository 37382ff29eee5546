import base64
import io
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from mlx.serving import Limits, create_app
from tests import samples
from tests.cli.test_commands import lines
from tests.training.test_loop import trained


def png(size=(8, 8)):
    content = io.BytesIO()
    Image.new("RGB", size, "red").save(content, "PNG")
    return content.getvalue()


def encoded(content):
    return base64.b64encode(content).decode()


@pytest.fixture(scope="module")
def clients():
    models = {
        kind: trained(samples.dataset(kind, 30), encoder="cnn" if kind == "image" else None, epochs=1).model
        for kind in ("features", "text", "image")
    }
    return {kind: TestClient(create_app(model, Limits(4, 0.1, 0.01))) for kind, model in models.items()}


@pytest.mark.parametrize("kind", ["features", "text", "image"])
def test_the_same_answers_as_predict(kind, cli, tmp_path):
    import mlx

    frame = pd.read_csv(samples.write_table(tmp_path / "t.csv", kind, 30))
    columns = {"features": [], "text": ["data.text=text"], "image": ["data.image=image", "encoder=cnn"]}[kind]
    cli("train", "data.train=t.csv", *columns, "trainer.epochs=1", "trainer.folds=1", "out=run")
    cli("predict", "model=run", "data.input=t.csv", "out=p.jsonl")
    rows = frame.iloc[:, -2::-1].to_dict("records") if kind == "features" else frame[kind].tolist()
    if kind == "image":
        rows = [encoded((tmp_path / name).read_bytes()) for name in rows]
    client, expected = TestClient(create_app(mlx.load("run"))), lines(tmp_path / "p.jsonl")
    found = client.post("/predict", json={"inputs": rows}).json()["predictions"]
    if kind == "image":
        found[0] = client.post("/predict/image", content=base64.b64decode(rows[0])).json()["predictions"][0]
    assert [line["labels"] for line in found] == [line["labels"] for line in expected]
    assert [line["scores"] for line in found] == [pytest.approx(line["scores"], abs=1e-5) for line in expected]
    assert client.get("/labels").json() == {"labels": list(expected[0]["scores"])}
    assert len(client.post("/predict", json={"inputs": rows[:1], "top": 1}).json()["predictions"][0]["scores"]) == 1


ROW = {str(column): 1 for column in range(5)}


@pytest.mark.parametrize(
    ("kind", "body", "status", "cause"),
    [
        ("text", {"inputs": ["a"] * 5}, 413, "limit of 4"),
        ("text", {"inputs": ["a" * 200_000]}, 413, "Too Large"),
        ("text", {"inputs": ["a", 1]}, 422, "inputs[1]"),
        ("text", {"inputs": []}, 422, "at least 1"),
        ("text", {"texts": ["a"]}, 422, "inputs"),
        ("text", {"inputs": ["a"], "top": -1}, 422, "top"),
        ("text", ["a"], 422, "application/json"),
        ("features", {"inputs": [ROW, {"0": 1}]}, 422, "inputs[1]: has no column '1'"),
        ("features", {"inputs": [[1, 2]]}, 422, "has 2 values"),
        ("features", {"inputs": [ROW | {"3": "many"}]}, 422, "'many'"),
        ("features", {"inputs": [[1e300] * 5]}, 422, "too large"),
        ("features", {"inputs": [[10**400] * 5]}, 422, "too large"),
        ("features", {"inputs": [[{}] * 5]}, 422, "must be a number"),
        ("features", {"inputs": ["a"]}, 422, "must be an object"),
        ("image", {"inputs": ["photo.png"]}, 422, "no path or URL"),
        ("image", {"inputs": [encoded(b"%!PS-Adobe-3.0 EPSF-3.0")]}, 422, "not the bytes of an image"),
        ("image", {"inputs": [encoded(png()), encoded(png()[:45])]}, 422, "inputs[1]: cannot be read"),
        ("image", {"inputs": [encoded(png((80, 80)))] * 2}, 413, "inputs[1]: takes the request past"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_gets_a_4xx_that_names_the_cause(clients, kind, body, status, cause):
    response = clients[kind].post("/predict", json=body)
    assert response.status_code == status
    assert cause in response.text


@pytest.mark.parametrize("content", [b"{", b"\xff\xfe{", b"[" * 90_000, b'{"inputs": [[NaN]], "\\ud800": 1}'], ids=len)
def test_broken_json_is_refused(clients, content):
    response = clients["features"].post("/predict", content=content, headers={"Content-Type": "application/json"})
    assert response.status_code in (400, 422)


def test_the_openapi_page_needs_no_network(clients):
    client = clients["text"]
    assert {"/predict", "/labels", "/health"} == set(client.get("/openapi.json").json()["paths"])
    addresses = re.findall(r'(?:src|href)="([^"]+)"', client.get("/docs").text)
    assert addresses
    assert all(address.startswith("/") and client.get(address).is_success for address in addresses)


def test_the_command_serves_clients_at_once_on_loopback(cli, tmp_path):
    model = trained(samples.dataset("text")).model
    model.save(tmp_path / "model")
    command = [sys.executable, "-c", "from mlx.cli import main; main()", "serve", "model=model", "port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=samples.environment()) as server:
        try:
            url, port = re.search(r"(http://127\.0\.0\.1:(\d+))", server.stdout.readline()).groups()
            texts = samples.NAMES * 8
            with httpx2.Client(base_url=url, trust_env=False, timeout=60) as client, ThreadPoolExecutor(8) as pool:
                answers = list(pool.map(lambda text: client.post("/predict", json={"inputs": [text]}).json(), texts))
            assert [answer["predictions"][0]["labels"] for answer in answers] == model.predict(texts)
            assert "cannot listen" in cli("serve", "model=model", f"port={port}", status=1).err
        finally:
            server.terminate()
