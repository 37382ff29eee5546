"""Time and peak memory of whole commands as the data grows, and recovery from kills: see docs/measurements.md."""

import argparse
import json
import subprocess
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import MLX, ROOT, arguments, table, usage

from mlx.datasets import read

MOST_GROWTH, MOST_SECONDS = 1.5, 300


def cost(*command: object) -> list[str]:
    """The seconds and peak memory of a process."""
    started = time.perf_counter()
    _, peak = usage(command)
    return [f"{time.perf_counter() - started:.1f} s", f"{peak / 1e9:.2f} GB"]


def write_synthetic(path: Path, rows: int, labels: int, seed: int, features: int = 20_000) -> None:
    """Three labels a row from a power law. Each label has 6 features of its own and shows 4; 8 more are noise."""
    own, random = np.random.default_rng(0).integers(features, size=(labels, 6)), np.random.default_rng(seed)
    weights = (np.arange(labels) + 10.0) ** -1
    with path.open("w") as file:
        file.write(f"{rows} {features} {labels}\n")
        for row in random.choice(labels, (rows, 3), p=weights / weights.sum()):
            present = np.union1d(random.permuted(own[row], axis=1)[:, :4], random.integers(features, size=8))
            file.write(
                f"{','.join(map(str, set(row.tolist())))} {' '.join(f'{column}:1' for column in present.tolist())}\n"
            )


def write_sample(path: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    with path.open("w") as file:
        if path.suffix == ".csv":
            file.write(",".join(f"x{column}" for column in range(50)) + ",labels\n")
            file.writelines(
                ",".join(map(str, random.random(50).round(4))) + f",l{row % 7}|m{row % 5}\n" for row in range(rows)
            )
        elif path.suffix == ".jsonl":
            file.writelines(
                json.dumps({"text": f"row {row} " * 30, "labels": [f"l{row % 7}"]}) + "\n" for row in range(rows)
            )
        else:
            file.write(
                "@relation 'r: -C 5'\n"
                + "".join(f"@attribute a{column} numeric\n" for column in range(1005))
                + "@data\n"
            )
            file.writelines(
                "{" + ",".join(f"{column} 1" for column in range(row % 5, 1000, 50)) + "}\n" for row in range(rows)
            )


def reading(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as name:
        rows = []
        for suffix in ("csv", "jsonl", "arff", "txt"):
            rows.append([f"inspect .{suffix}"])
            for count in (20_000, 200_000):
                path = Path(name, f"{count}.{suffix}")
                write_synthetic(path, count, 1000, 1) if suffix == "txt" else write_sample(path, count)
                rows[-1].append(
                    ", ".join(cost(*MLX, "inspect", f"data.train={path}", *["data.text=text"] * (suffix == "jsonl")))
                )
        cost(*MLX, "train", f"data.train={name}/20000.csv", "trainer.epochs=1", "trainer.folds=1", f"out={name}/run")
        predict = [*MLX, "predict", f"model={name}/run", f"out={name}/p.jsonl"]
        rows.append(
            [
                "predict .csv",
                *(", ".join(cost(*predict, f"data.input={name}/{count}.csv")) for count in (20_000, 200_000)),
            ]
        )
    table("reading", ["", "20,000 rows", "200,000 rows"], rows)
    print(
        "\ninspect meka-imdb:",
        *cost(*MLX, "inspect", "data=meka-imdb", *[f"data.root={options.root}"] * bool(options.root)),
    )


def wide(options: argparse.Namespace) -> None:
    """Read 200 rows of 5,000 numbers, in CPU-seconds: the least of three turns."""
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 5000)).round(4)).add_prefix("x")
    with tempfile.TemporaryDirectory() as name:
        frame.assign(labels=["a", "b"] * 100).to_csv(path := Path(name, "wide.csv"), index=False)
        ours, theirs = (
            min(timeit.repeat(partial(reader, path), timer=time.process_time, number=1, repeat=3))
            for reader in (read, pd.read_csv)
        )
    table("5,000 columns", ["mlx", "pandas", "ratio"], [[f"{ours:.2f} s", f"{theirs:.2f} s", f"{ours / theirs:.1f}"]])


def write_rows_of_sizes(path: Path, kind: str, sizes: np.ndarray) -> list[str]:
    """Write a line for each instance of a bag or step of a series, and return the settings that read it."""
    row = np.repeat(np.arange(len(sizes)), sizes)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(len(row), 20 if kind == "bags" else 3)).round(3))
    frame = frame.add_prefix("x").assign(row=row, labels=np.array(["a", "b", "a;c"])[row % 3])
    (frame.assign(step=frame.groupby("row").cumcount()) if kind == "series" else frame).to_csv(path, index=False)
    return ["data.bag=row", *["data.time=step"] * (kind == "series")]


def uneven(options: argparse.Namespace) -> None:
    """One huge row among 64, against the same instances or steps spread evenly. It fails past `MOST_GROWTH`."""
    rows = []
    with tempfile.TemporaryDirectory() as name:
        for kind, huge, usual in (("bags", 20_000, 4), ("series", 200_000, 100)):
            costs, path = [], Path(name, "t.csv")
            for sizes in (np.full(64, huge // 64 + usual), np.append(huge, np.full(63, usual))):
                settings = [f"data.train={path}", *write_rows_of_sizes(path, kind, sizes), "trainer.epochs=10"]
                command = [*MLX, "train", *settings, "trainer.patience=10", f"out={name}/run", "overwrite=true"]
                costs.append(usage(["timeout", MOST_SECONDS, *command]))
            growth = np.divide(costs[1], costs[0])
            rows.append([kind, *(f"{ratio:.2f}" for ratio in growth)])
            assert growth.max() <= MOST_GROWTH, f"uneven {kind} take {growth.round(2)} times the time and memory"
    table("one huge row, against even rows", ["", "CPU time", "peak memory"], rows)


def kills(options: argparse.Namespace) -> None:
    """Kill a run 20 times at random. It saves after every step, so that many kills land in a write."""
    command = [*MLX, "train", "data=yeast", "trainer.epochs=12", "trainer.patience=12", "trainer.device=cpu"]
    command += [f"data.root={options.root}"] * bool(options.root)
    random, in_a_write = np.random.default_rng(0), 0
    with tempfile.TemporaryDirectory() as name:
        cost(*command, f"out={name}/unbroken")
        resume = [*command, f"out={name}/run", "resume=true"]
        for _ in range(20):
            arguments = [*resume, "trainer.checkpoint_minutes=0"]
            with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, cwd=ROOT) as process:
                assert process.stdout
                next(line for line in process.stdout if line.startswith("To watch"))
                time.sleep(random.uniform(0, 0.6))
                assert process.poll() is None and not Path(name, "run/metrics.json").exists(), "the run ended too soon"
                process.kill()
            in_a_write += Path(name, "run/.checkpoint.pt.partial").exists()
        cost(*resume)
        first, second = (Path(name, run, "model/weights.safetensors").read_bytes() for run in ("unbroken", "run"))
    assert first == second, "the weights differ"
    print(f"20 kills, {in_a_write} of them in mid-write; the weights are identical")


PARTS = {part.__name__: part for part in (reading, wide, uneven, kills)}

if __name__ == "__main__":
    parsed = arguments(__doc__, PARTS)
    for part in parsed.parts:
        PARTS[part](parsed)
