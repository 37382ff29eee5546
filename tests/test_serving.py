import asyncio
import base64
import io
import json
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx2
import numpy as np
import pandas as pd
import pytest
import soundfile
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from mlx.datasets import Dataset, as_inputs
from mlx.datasets.modalities import image_decoding
from mlx.encoders.image.batches import ImageSettings
from mlx.serving import Limits, bodies, create_app
from mlx.serving.of_model import ServedModel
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
        ("features", {"inputs": [ROW, ROW | {"3": "many"}]}, 422, "inputs[1], column '3': 'many'"),
        ("features", {"inputs": [ROW | {"extra": [0] * 9000}]}, 413, "values, past the limit"),
        ("text", {"inputs": [0] * 20_000}, 413, "20,000 rows"),
        ("text", {"inputs": ["a"]} | dict.fromkeys(map(str, range(499))), 422, "500 keys"),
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
    assert list(response.json()) == ["detail"]
    assert cause in response.json()["detail"]


@pytest.mark.parametrize("content", [b"{", b"\xff\xfe{", b"[" * 90_000, b'{"inputs": [[NaN]], "\\ud800": 1}'], ids=len)
def test_broken_json_is_refused(clients, content):
    response = clients["features"].post("/predict", content=content, headers={"Content-Type": "application/json"})
    assert response.status_code in (400, 422)


def test_the_openapi_page_needs_no_network(clients):
    client = clients["text"]
    assert {"/predict", "/labels", "/health", "/metrics"} == set(client.get("/openapi.json").json()["paths"])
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


def test_every_error_has_one_shape(clients):
    image, text = clients["image"], clients["text"]
    chunked = (b"a" * 50_000 for _ in range(3))
    answers = [
        text.get("/nothing"),
        text.get("/predict"),
        text.post("/predict", content=chunked),
        text.post("/predict"),
    ]
    answers += [image.post("/predict/image?top=many", content=png())]
    assert [answer.status_code for answer in answers] == [404, 405, 413, 422, 422]
    assert all(list(answer.json()) == ["detail"] and isinstance(answer.json()["detail"], str) for answer in answers)


@given(st.lists(st.text('a,"\\[{') | st.lists(st.integers(), max_size=3), min_size=1, max_size=9))
def test_rows_are_counted_without_parsing(rows):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bodies, "_BYTES_AT_ONCE", 7)
        assert bodies._count_values(json.dumps({"inputs": rows, "top": 1}).encode())[:2] == (2, len(rows))


def test_an_unseen_category_is_reported_with_its_row():
    inputs = as_inputs(pd.DataFrame({"town": ["Oslo", "Lima"] * 15, "x": np.linspace(0, 1, 30)}))
    model = trained(Dataset("t", np.arange(30), inputs, samples.dataset(rows=30).labels), epochs=1).model
    rows = [{"town": town, "x": 1} for town in ("OSLO", "Rome", None)]
    found = TestClient(create_app(model)).post("/predict", json={"inputs": rows}).json()["predictions"]
    assert ["Rome" in "".join(line["warnings"]) if "warnings" in line else None for line in found] == [None, True, None]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L"])
def test_a_large_image_gives_the_same_pixels_in_strips(mode, monkeypatch):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(203, 157, 4), dtype=np.uint8)).convert(mode)
    expected = image_decoding.decode(image).resize((8, 8), Image.Resampling.BICUBIC, reducing_gap=3)
    monkeypatch.setattr(image_decoding, "_PIXELS_AT_ONCE", 3000)
    assert ImageSettings(8, [0], [1], "bicubic").pixels(image).tobytes() == expected.tobytes()


def test_a_stalled_or_vanished_client_neither_blocks_shutdown_nor_logs_a_traceback(tmp_path):
    trained(samples.dataset("text"), epochs=1).model.save(tmp_path / "model")
    command = [sys.executable, "-c", "from mlx.cli import main; main()", "serve", f"model={tmp_path}", "port=0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=samples.environment(), **pipes) as server:
        try:
            url, port = re.search(r"(http://127\.0\.0\.1:(\d+))", server.stdout.readline()).groups()
            stalled, vanishing = (socket.create_connection(("127.0.0.1", int(port))) for _ in range(2))
            with stalled, httpx2.Client(base_url=url, trust_env=False, timeout=60) as client:
                for connection in (stalled, vanishing):
                    connection.sendall(b"POST /predict HTTP/1.1\r\nHost: here\r\nContent-Length: 99\r\n\r\n{")
                assert client.get("/health").is_success
                vanishing.close()
                assert client.get("/health").is_success
                server.send_signal(signal.SIGINT)
                assert "Traceback" not in server.communicate(timeout=20)[1]
                assert b" 503 " in stalled.recv(100)
        finally:
            server.kill()


def test_long_series_and_texts_get_a_413(tmp_path):
    def status(kind, row, **limits):
        model = samples.fit(samples.dataset(kind, 20), epochs=1, folds=1).model
        return TestClient(create_app(model, Limits(**limits))).post("/predict", json={"inputs": [row]}).status_code

    soundfile.write(silence := io.BytesIO(), np.zeros((300_000, 3), np.int16), 100, format="FLAC")
    assert status("series", base64.b64encode(silence.getvalue()).decode()) == 413
    assert [status("series", [[0.5] * steps] * 3, megasamples=0.064) for steps in (1000, 1001)] == [200, 413]
    assert [status("text", "a" * length, characters=9) for length in (9, 10)] == [200, 413]


@pytest.fixture
def held(monkeypatch):
    """A server whose model waits at its first batch until `go` is set, and that fails on the text "boom"."""
    model, state = trained(samples.dataset("text"), epochs=1).model, SimpleNamespace(sizes=[], go=threading.Event())
    answer = ServedModel.answer

    def waiting(self, parts):
        state.sizes.append(sum(len(part.rows) for part in parts))
        assert state.go.wait(30) and not any("boom" in part.rows.items for part in parts)
        return answer(self, parts)

    async def replies(texts, **limits):
        transport = httpx2.ASGITransport(create_app(model, Limits(**limits)), raise_app_exceptions=False)
        async with httpx2.AsyncClient(transport=transport, base_url="http://test") as client:
            tasks = []
            for text in texts:
                tasks.append(asyncio.create_task(client.post("/predict", json={"inputs": [text]})))
                while not state.sizes:
                    await asyncio.sleep(0.01)
            await asyncio.sleep(0.3)
            state.go.set()
            return await asyncio.gather(*tasks), (await client.get("/metrics")).text

    monkeypatch.setattr(ServedModel, "answer", waiting)
    state.model, state.replies = model, lambda texts, **limits: asyncio.run(replies(texts, **limits))
    return state


def test_waiting_requests_run_as_one_batch_and_a_bad_one_fails_alone(held):
    texts = ["red", "a big green boat " * 30, "boom", "blue", "red house"]
    replies, text = held.replies(texts)
    assert held.sizes[:2] == [1, 4] and [reply.status_code for reply in replies] == [200, 200, 500, 200, 200]
    del texts[2], replies[2]
    assert {reply.json()["model"] for reply in replies} == {held.model.id}
    found = [list(reply.json()["predictions"][0]["scores"].values()) for reply in replies]
    np.testing.assert_allclose(found, held.model.predict_proba(texts), atol=1e-6)
    counts = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert counts["mlx_request_seconds_count", "200"] == counts[("mlx_batch_rows_sum",)] == 4
    assert counts["mlx_label_rows_total", "red"] == sum("red" in names for names in held.model.predict(texts))


def test_a_full_queue_answers_503(held):
    replies, _ = held.replies(["red"] * 5, waiting_rows=2)
    assert [reply.status_code for reply in replies] == [200, 200, 200, 503, 503]
    assert replies[-1].headers["retry-after"] == "1"
