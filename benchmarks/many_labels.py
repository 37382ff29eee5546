"""Very many labels, beside the label-tree libraries, from files to test figures: see docs/measurements.md.

Each command runs in a process of its own, on one thread unless it is the preset, and is timed in CPU-seconds.
"""

import argparse
import gzip
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import MLX, ROOT, arguments, short, table, usage
from scale import write_synthetic
from scipy import sparse

import mlx
from mlx.base.components import Component
from mlx.datasets import Labels, ReadOptions, read
from mlx.encoders import Encoding
from mlx.losses import Targets
from mlx.members.neural.network import Network
from mlx.members.neural.sparse_updates import use_sparse_updates
from mlx.metrics.ranking import inverse_propensities

HEADER = ["", "CPU-seconds", "memory", "P@1", "P@3", "P@5", "F1@5", "PSP@5", "ms for one row"]
RELEASES = {"release 0.1": "b4a178b"}


def cost(*command: object, threads: int | None = 1, checkout: Path = ROOT) -> list[str]:
    seconds, peak = usage(command, checkout, OMP_NUM_THREADS=str(threads or os.cpu_count()))
    return [f"{seconds:.0f}", f"{peak / 1e9:.1f} GB"]


def checked_out(commit: str, folder: Path) -> Path:
    subprocess.run(["git", "archive", f"--output={folder}.tar", commit], cwd=ROOT, check=True)
    shutil.unpack_archive(f"{folder}.tar", folder)
    return folder


def figures(best_five: list[list[str]], truth: Labels, training: Labels) -> list[str]:
    """P@1, P@3, P@5, the rows' mean F1 of the five, and PSP@5. A label that training lacked counts like any other."""
    listed = [{truth.names[label] for label in row} for row in truth.positive.tolil().rows]
    rows = list(zip(best_five, listed, strict=True))
    hits = np.array([[name in true for name in [*found, *[None] * 5][:5]] for found, true in rows])
    f1 = 2 * hits.sum(axis=1) / (5 + truth.positive.sum(axis=1))

    count_of = dict(zip(training.names, training.positive_counts, strict=True))
    counts = np.array([count_of.get(name, 0) for name in truth.names])
    worth = dict(zip(truth.names, inverse_propensities(counts, len(training)), strict=True))
    reached = sum(worth[name] for found, true in rows for name in true.intersection(found[:5]))
    possible = sum(sum(sorted(map(worth.get, true))[-5:]) for true in listed)
    return [*(short(hits[:, :k].mean()) for k in (1, 3, 5)), short(f1.mean()), short(reached / possible)]


def comparison(title: str, train: Path, test: Path, runs: dict[str, list[str]], peers: list[str]) -> None:
    is_text = train.suffix != ".txt"
    reading = ReadOptions(text="text") if is_text else ReadOptions()
    rows = read(test, reading)
    scored = partial(figures, truth=rows.truth, training=read(train, reading).truth)

    def ours(folder: Path, overrides: list[str], checkout: Path) -> list[str]:
        data = [f"data.train={train}", f"data.test={test}", *["data.text=text"] * is_text, f"out={folder}"]
        threads = None if "preset=best" in overrides else 1
        spent = cost(*MLX, "train", *data, *overrides, threads=threads, checkout=checkout)
        model, seconds = mlx.load(folder, "cpu"), []
        for row in range(200):
            one, started = rows.inputs[row : row + 1], time.perf_counter()
            model.predict(one)
            seconds.append(time.perf_counter() - started)
        best_five = [list(line["scores"]) for line in model.lines(rows.inputs, top=5)]
        return [*spent, *scored(best_five), f"{1000 * statistics.median(seconds):.1f}"]

    def results(folder: Path) -> Iterator[list[str]]:
        for number, (name, overrides) in enumerate(runs.items()):
            checkout = checked_out(RELEASES[name], folder / "release") if name in RELEASES else ROOT
            yield [name, *ours(folder / str(number), overrides, checkout)]
        for peer in peers:
            script = ROOT / "benchmarks/run_tree_peer.py"
            spent = cost(sys.executable, script, peer.lower(), train, test, found := folder / "found.json")
            yield [peer, *spent, *scored(json.loads(found.read_text())), ""]

    with tempfile.TemporaryDirectory() as folder:
        table(title, HEADER, results(Path(folder)))


def on_tibkat(runs: dict[str, list[str]], peers: list[str], options: argparse.Namespace) -> None:
    folder = Path(options.root, "text/tibkat").resolve()
    runs = {name: [own.format(folder=folder) for own in overrides] for name, overrides in runs.items()}
    comparison("tibkat", folder / "train.jsonl.gz", folder / "dev.jsonl.gz", runs, peers)


def delicious(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        train, test = (Path(folder, name) for name in ("train.txt", "test.txt"))
        for path in (train, test):  # The peers' reader takes no compressed file.
            path.write_bytes(
                gzip.decompress(Path(options.root, "tabular/xc-delicious", f"{path.name}.gz").read_bytes())
            )
        comparison("xc-delicious", train, test, {"mlx": [], "release 0.1": []}, ["Omikuji", "napkinXC"])


def generated(rows: int, labels: int, features: int, options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_synthetic(train := Path(folder, "train.txt"), rows, labels, 1, features)
        write_synthetic(test := Path(folder, "test.txt"), 10_000, labels, 2, features)
        title = f"{rows:,} generated rows with {labels:,} labels and {features:,} features"
        comparison(title, train, test, {"mlx": []}, ["Omikuji", "napkinXC"])


def head_times(name: str, labels: int, device: str, rows: int = 64, width: int = 128) -> list[str]:
    """The median milliseconds of a training step and of a shortlist, for a batch of random vectors."""
    random = np.random.default_rng(0)
    cells = (np.arange(3 * rows) // 3, random.integers(labels, size=3 * rows))
    truth = Labels(
        list(map(str, range(labels))), sparse.csr_array((np.ones(3 * rows, np.float32), cells), (rows, labels))
    )
    head, pooled = Component.of("head", name).build(width, labels), torch.randn(rows, width)
    head.setup(truth, lambda: pooled)
    encoding, targets = Encoding(pooled.to(device)), Targets.of(truth, np.arange(rows), device)
    adamw = torch.optim.AdamW(head.to(device).parameters(), fused=True)
    use_sparse_updates(Network([], [head]), adamw)

    def step() -> torch.Tensor:
        (loss := sum(head.loss(encoding, targets).values())).backward()
        adamw.step()
        adamw.zero_grad()
        return loss

    @torch.no_grad()
    def shortlist() -> torch.Tensor:
        return (head.highest(encoding, 100) if head.finds_highest else head(encoding).topk(100))[0].sum()

    medians = []
    for work in (step, shortlist):
        ends = [(work().item(), time.perf_counter())[1] for _ in range(12)]
        medians.append(f"{1000 * np.median(np.diff(ends)):.0f}")
    return medians


def heads(options: argparse.Namespace) -> None:
    rows = (
        [f"{labels:,}", *(own for name in ("tree", "linear") for own in head_times(name, labels, options.device))]
        for labels in (16_000, 125_000, 1_000_000)
    )
    table("milliseconds for 64 rows", ["labels", "tree: step", "shortlist", "linear: step", "shortlist"], rows)


NAMES = "data.descriptions={folder}/label_names_en.tsv"
PARTS = {
    "tibkat": partial(
        on_tibkat,
        {"mlx": [], "mlx, with names": [NAMES], "preset=best, with names": ["preset=best", NAMES]},
        ["Omikuji", "napkinXC"],
    ),
    "tibkat_networks": partial(
        on_tibkat, {"head=tree": ["head=tree", "members=[neural]"], "head=linear": ["members=[neural]"]}, []
    ),
    "delicious": delicious,
    "generated": partial(generated, 200_000, 100_000, 20_000),
    "million": partial(generated, 1_000_000, 1_000_000, 1_000_000),
    "heads": heads,
}

if __name__ == "__main__":
    parsed = arguments(__doc__, PARTS)
    if not parsed.root and set(parsed.parts) - {"generated", "million", "heads"}:
        sys.exit("the real sets need --root, a folder with text/tibkat and tabular/xc-delicious")
    torch.set_num_threads(1)
    for part in parsed.parts:
        PARTS[part](parsed)
