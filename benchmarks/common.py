"""What the benchmark scripts share: arguments, data, one measured run, and tables."""

import argparse
import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mlx.cli.overrides import read_config
from mlx.datasets import Splits
from mlx.datasets.sources import Sources
from mlx.evaluation import evaluate, score
from mlx.training.fit import fit
from mlx.training.fitted import Fitted
from mlx.training.options import Options

Figures = dict[str, float]
ROOT = Path(__file__).resolve().parents[1]
MLX = [sys.executable, "-c", "from mlx.cli import main; main()"]
# A process's peak memory starts at its parent's, so the parent must be a small one.
_MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * (1 if sys.platform == "darwin" else 1024))"""


def usage(command: Iterable[object], checkout: Path = ROOT, **environment: str) -> tuple[float, float]:
    """The CPU-seconds of a process, and its peak memory in bytes. It imports mlx from `checkout`."""
    measured = [sys.executable, "-c", _MEASURE, *map(str, command)]
    seconds, peak = subprocess.check_output(measured, cwd=checkout, env=os.environ | environment).split()
    return float(seconds), float(peak)


def arguments(description: str | None, parts: Iterable[str]) -> argparse.Namespace:
    parts = list(parts)
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="part", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--root", help="a folder with the data sets; by default they are downloaded")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--results", type=Path, default=Path("runs/benchmarks"), help="finished runs, which are reused")
    parsed = parser.parse_args()
    if unknown := set(parsed.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    parsed.parts = parsed.parts or parts
    parsed.results.mkdir(parents=True, exist_ok=True)
    logging.getLogger("mlx").setLevel(logging.ERROR)
    return parsed


def load(name: str, root: str | None) -> Splits:
    data = read_config("data/files") | read_config(f"data/{name}") | {"root": root}
    del data["defaults"]
    return Sources.of(data).splits()


def read(root: str, **data: Any) -> Splits:
    """The splits of these `data.*` settings, with their files under `root`."""
    files = {
        key: str(Path(root, own)) for key, own in data.items() if key in ("train", "test", "val") and type(own) is str
    }
    return Sources.of(data | files).splits()


def model_name(name: str, root: str | None) -> str:
    """A hub name, or for a machine without a network its copy in the folder `models` of --root."""
    return str(folder) if root and (folder := Path(root, "models", name)).is_dir() else name


def train(
    splits: Splits, seed: int, trainer: dict[str, Any] | None = None, preset: str | None = None, **choices: Any
) -> Fitted:
    members = choices.pop("members", None)
    return fit(Options(choices, trainer or {}, preset, members, seed=seed), splits)


def measure(splits: Splits, seed: int, trainer: dict[str, Any] | None = None, **choices: Any) -> Figures:
    """Test metrics; also `val_` ones, and `native_` ones for a head that decodes sets."""
    assert splits.test
    started = time.perf_counter()
    fitted = train(splits, seed, trainer, **choices)
    model, decodes = fitted.model, fitted.model.decodes
    scored = score(model, splits.test, decodes)
    figures = evaluate(model, scored).metrics | {"seconds": time.perf_counter() - started}
    figures |= {f"val_{key}": value for key, value in fitted.validation().metrics.items()}
    if decodes:
        native = evaluate(model.with_rule("native", fitted.held_out), scored).metrics
        figures |= {f"native_{key}": value for key, value in native.items()}
    return figures


def repeated(
    options: argparse.Namespace, name: str, run: Callable[[int], Figures], seeds: int | None = None
) -> dict[str, np.ndarray]:
    """Each figure of `run` for every seed. A result is kept on disk, so that a stopped script goes on."""
    results = []
    for seed in range(seeds or options.seeds):
        path = options.results / f"{name} {seed}.json"
        if not path.exists():
            path.write_text(json.dumps(run(seed)))
        results.append(json.loads(path.read_text()))
    return {key: np.array([result[key] for result in results], float) for key in results[0]}


def short(value: float) -> str:
    return f"{value:.3f}".replace("0.", ".", 1) if abs(value) < 1 else f"{value:.2f}"


def spread(values: np.ndarray) -> str:
    """The mean and the standard deviation over seeds."""
    return f"{short(values.mean())} ±{short(values.std(ddof=1) if len(values) > 1 else 0)}"


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


RATIOS: list[list[str]] = []
RATIOS_HEADER = ["work", "mlx", "peer", "mlx is faster by"]


def ratio(work: str, ours: float, peer: str, theirs: float, unit: str = "s") -> None:
    """Print a comparison, and keep it in `RATIOS`. Any unit but seconds is a rate."""
    factor = theirs / ours if unit == "s" else ours / theirs
    own, other = (f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in (ours, theirs))
    RATIOS.append([work, f"{own} {unit}", f"{peer}, {other} {unit}", f"{factor:.2f}x"])
    print(" | ".join(RATIOS[-1]), flush=True)
