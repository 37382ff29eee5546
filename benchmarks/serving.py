"""The latency of `mlx serve` for a saved model, alone and under load: see docs/deployment.md.

Every answer is checked against the model's own, and the clients share the machine with the server.
"""

import argparse
import base64
import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import numpy as np
from common import MLX, table

import mlx
from mlx.datasets import Dataset, Images, Texts, read

ROWS = 200
Case = tuple[bytes, np.ndarray]  # A request's body, and the probabilities that should come back.


def bodies(dataset: Dataset) -> list[bytes]:
    inputs = dataset.inputs
    if isinstance(inputs, Texts):
        rows = list(inputs.items)
    elif isinstance(inputs, Images):
        rows = [base64.b64encode(Path(path).read_bytes()).decode() for path in inputs.items]
    else:
        rows = inputs.numbers.tolist() if isinstance(inputs.numbers, np.ndarray) else inputs.numbers.toarray().tolist()
    return [json.dumps({"inputs": [row]}).encode() for row in rows]


def client(port: int, cases: list[Case], requests: int) -> list[float]:
    """The seconds that each request took, or NaN for one that failed or gave a wrong answer."""
    connection, times = HTTPConnection("127.0.0.1", port, timeout=60), []
    for index in range(requests):
        (body, expected), started = cases[index % len(cases)], time.perf_counter()
        try:
            connection.request("POST", "/predict", body, {"Content-Type": "application/json"})
            scores = json.loads(connection.getresponse().read())["predictions"][0]["scores"]
        except (OSError, HTTPException, KeyError, ValueError):
            connection.close()
            times.append(np.nan)
            continue
        taken = time.perf_counter() - started
        times.append(taken if np.abs(list(scores.values()) - expected).max() < 1e-4 else np.nan)
    return times


def load_test(port: int, cases: list[Case], clients: int, requests: int) -> list[object]:
    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        times = np.concatenate(
            list(pool.map(lambda own: client(port, cases[own::clients], requests // clients), range(clients)))
        )
    rate, quantiles = len(times) / (time.perf_counter() - started), 1000 * np.nanquantile(times, [0.5, 0.99])
    return [clients, len(times), np.isnan(times).sum(), *(f"{value:.1f} ms" for value in quantiles), f"{rate:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("file", help="rows to send, one a request: texts, images or numbers")
    parser.add_argument("--requests", type=int, default=10_000)
    options = parser.parse_args()
    model = mlx.load(options.model)
    dataset = read(options.file, model.reading, "input", model.schema)[:ROWS]
    cases = list(zip(bodies(dataset), model.predict_proba(dataset.inputs), strict=True))
    with subprocess.Popen(
        [*MLX, "serve", f"model={options.model}", "port=0"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            port = next(int(found[1]) for line in server.stdout if (found := re.search(r"127\.0\.0\.1:(\d+)", line)))
            client(port, cases, 20)
            rows = [load_test(port, cases, 1, 500), load_test(port, cases, 16, options.requests)]
        finally:
            server.terminate()
    table(options.model, ["clients", "requests", "failed", "median", "99th percentile", "requests/s"], rows)


if __name__ == "__main__":
    main()
