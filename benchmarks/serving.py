"""The rate of `mlx serve`, beside an empty route on the same server and the model's own rate: see docs/measurements.md.

Each request has one text, and every answer is checked. The clients take one core, so give the server one thread.
"""

import argparse
import asyncio
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from common import MLX, table

import mlx
from mlx.bundle import is_bundle
from mlx.bundle.tagger import Tagger

WITH_AN_EMPTY_ROUTE = """
import fastapi, mlx.cli, mlx.serving
async def empty():
    return fastapi.Response(b"{}")
def create_app(*arguments, create=mlx.serving.create_app):
    (app := create(*arguments)).post("/empty")(empty)
    return app
mlx.serving.create_app = create_app
mlx.cli.main()"""
SECONDS = 6


@contextmanager
def server(program: list[str], model: str) -> Iterator[tuple[int, int]]:
    """Its port and its process id."""
    with subprocess.Popen([*program, "serve", f"model={model}", "port=0"], stdout=subprocess.PIPE, text=True) as own:
        try:
            ports = (int(found[1]) for line in own.stdout if (found := re.search(r"127\.0\.0\.1:(\d+)", line)))
            yield next(ports), own.pid
        finally:
            own.terminate()


async def client(port: int, route: str, texts: list[str], until: float) -> list[tuple[str, bytes, float]]:
    """Each request's text, answer and seconds. A client library would cost more time than the server."""
    (reader, writer), found = await asyncio.open_connection("127.0.0.1", port), []
    while not found or time.perf_counter() < until:
        body, started = json.dumps({"inputs": [text := texts[len(found) % len(texts)]]}), time.perf_counter()
        head = f"POST {route} HTTP/1.1\r\nHost: here\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        writer.write(f"{head}\r\n\r\n{body}".encode())
        length = int(re.search(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1])
        found.append((text, await reader.readexactly(length), time.perf_counter() - started))
    writer.close()
    return found


async def load_test(port: int, route: str, expected: dict[str, list[float]], clients: int) -> list[str]:
    started, texts = time.perf_counter(), list(expected)
    tasks = (client(port, route, texts[own::clients], started + SECONDS) for own in range(clients))
    answers = [answer for own in await asyncio.gather(*tasks) for answer in own]
    rate = len(answers) / (time.perf_counter() - started)
    for text, reply, _ in answers if route == "/predict" else ():
        np.testing.assert_allclose([*json.loads(reply)["predictions"][0]["scores"].values()], expected[text], atol=1e-4)
    latencies = 1000 * np.quantile([seconds for *_, seconds in answers], [0.5, 0.99])
    return [f"{route}, {clients} clients", f"{rate:,.0f}", "{:.1f} ms, {:.1f} ms".format(*latencies)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a saved model of texts, or its bundle")
    parser.add_argument("file", type=Path, help="texts, one a line")
    options = parser.parse_args()
    texts = list(dict.fromkeys(options.file.read_text().splitlines()))[:1024]
    predict = Tagger(options.model, 1).predict if is_bundle(options.model) else mlx.load(options.model).lines
    expected = {text: list(line["scores"].values()) for text, line in zip(texts, predict(texts), strict=True)}
    started = time.perf_counter()
    list(predict(texts))
    rows = [["offline, in batches", f"{len(texts) / (time.perf_counter() - started):,.0f}", ""]]
    started = time.perf_counter()
    with server(MLX, options.model) as (port, process):
        asyncio.run(client(port, "/predict", texts, 0))
        ready = f"first answer after {time.perf_counter() - started:.2f} s"
        rows += [asyncio.run(load_test(port, "/predict", expected, clients)) for clients in (1, 32)]
        memory = f"{psutil.Process(process).memory_info().rss / 1e6:.0f} MB"
    with server([sys.executable, "-c", WITH_AN_EMPTY_ROUTE], options.model) as (port, _):
        rows.append(asyncio.run(load_test(port, "/empty", expected, 32)))
    table(f"{options.model}: {ready}, {memory}", ["", "rows a second", "latency: median, p99"], rows)


if __name__ == "__main__":
    main()
