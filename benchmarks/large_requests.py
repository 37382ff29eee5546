"""What very large requests cost `mlx serve`, and how long /health waits meanwhile: see docs/deployment.md.

It starts its own server on 127.0.0.1 for each saved model, and reads that process's memory as Linux reports it.
"""

import argparse
import base64
import io
import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

from common import MLX, table
from PIL import Image


def large_inputs(kind: str) -> dict[str, list]:
    inputs: dict[str, list] = {"two million small items": [0] * 2_000_000}
    if kind == "text":
        inputs["one text of 7 MB"] = ["wheat prices rose " * 400_000]
    if kind == "image":
        Image.new("RGB", (10_000, 10_000), "teal").save(png := io.BytesIO(), "PNG")
        inputs["a PNG of 100 megapixels"] = [base64.b64encode(png.getvalue()).decode()]
    return inputs


def request(port: int, route: str, body: bytes | None = None) -> tuple[int, bytes, float]:
    """The status, the answer, and the seconds that it took."""
    connection, started = HTTPConnection("127.0.0.1", port, timeout=300), time.perf_counter()
    connection.request("POST" if body else "GET", route, body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    return response.status, response.read(), time.perf_counter() - started


def peak_gigabytes(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e9


def measure(model: str) -> list[list[object]]:
    rows = []
    with subprocess.Popen([*MLX, "serve", f"model={model}", "port=0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.findall(r"127\.0\.0\.1:(\d+)", server.stdout.readline())[0])
            kind = json.loads(request(port, "/health")[1])["kind"]
            for name, inputs in large_inputs(kind).items():
                body = json.dumps({"inputs": inputs}, separators=",:").encode()
                before, waits = peak_gigabytes(server.pid), [request(port, "/health")[2]]
                with ThreadPoolExecutor(1) as pool:
                    answer = pool.submit(request, port, "/predict", body)
                    while not answer.done():
                        waits.append(request(port, "/health")[2])
                        time.sleep(0.02)
                status, _, seconds = answer.result()
                added = peak_gigabytes(server.pid) - before
                rows.append([kind, name, status, f"{seconds:.2f} s", f"{added:.2f} GB", f"{max(waits):.2f} s"])
        finally:
            server.terminate()
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    header = ["model", "request", "status", "time", "rise in peak memory", "longest wait for /health"]
    table("large requests", header, [row for model in parser.parse_args().models for row in measure(model)])
