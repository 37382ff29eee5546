"""A model that is handed over gives no training row away."""

import logging

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from safetensors.numpy import load_file

import mlx
from mlx.serving import create_app
from tests.defaults.helpers import measurements, orders, train

SECRET = "zofia marrowby born 19790203 asks about policy 77120045"


@pytest.fixture(scope="module")
def model():
    rows = orders(160).assign(
        mail=[f"person{row}@example.org" if row < 30 else f"shop{row % 4}@example.org" for row in range(160)],
        wage=[876543, *np.random.default_rng(0).integers(20_000, 90_000, 159)],
    )
    rows.loc[[5, 70, 99], "text"] = [SECRET, SECRET, f"Re: {SECRET.upper()}"]
    return train(rows, text="text", features=["mail", "wage"], epochs=1, folds=1).model


def test_a_model_and_its_export_hold_nothing_that_only_one_row_and_its_copies_have(model, tmp_path):
    model.save(tmp_path / "model")
    mlx.export(model, tmp_path / "model.onnx")
    stored = b"".join(file.read_bytes().lower() for file in tmp_path.rglob("*") if file.is_file())
    assert b"chisel" in stored and b"shop3@" in stored
    secrets = [b"marrowby", b"19790203", b"77120045", b"person1", b"876543", np.float32(876543).tobytes()]
    assert [own for own in secrets if own in stored] == []


def test_terms_are_not_stored_in_their_order(tmp_path):
    rows = orders(40)
    rows["text"] += [f" {'w5 ' * (row % 7)}zebra mango apple q{row}" for row in range(40)]
    train(rows, text="text", epochs=1).model.save(tmp_path / "model")
    stored = "".join(file.read_text() for file in (tmp_path / "model").rglob("*.json"))
    assert stored.index('"apple"') < stored.index('"mango"') < stored.index('"zebra"')


def test_the_server_logs_no_value_from_a_request(model, caplog):
    caplog.set_level(logging.DEBUG, "mlx")
    row = {"text": SECRET, "mail": "zofia@example.org", "wage": 31337}
    client = TestClient(create_app(model))
    assert client.post("/predict", json={"inputs": [row]}).status_code == 200
    assert client.post("/predict", json={"inputs": [row | {"wage": "zofia"}]}).status_code == 422
    assert "zofia" not in caplog.text and "31337" not in caplog.text


@pytest.mark.parametrize("member", ["kernel", "neighbours", "nearest_rows"])
def test_a_member_keeps_rows_only_if_it_is_asked_to(member, tmp_path):
    """If a model holds rows, one of its matrices has a line for each of them, and as many distinct ones."""
    rows = pd.concat([measurements(61)] * 3, ignore_index=True)

    def most_lines(**options):
        run = train(rows, val=measurements(40, seed=1), members=[{"_target_": member} | options], folds=1)
        run.model.save(tmp_path / "model", overwrite=True)
        stored = load_file(tmp_path / "model/weights.safetensors")
        kept = [own for key, own in stored.items() if key.endswith(("landmarks", "directions"))]
        return max((len(np.unique(own, axis=0)) for own in kept), default=0)

    assert most_lines() <= 61 // 3 < 61 <= most_lines(centre_rows=1)
