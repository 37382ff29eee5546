"""The ratios of docs/measurements.md: each piece of work beside its peer, in one run."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import peers
import torch
from common import ROOT, arguments, load, ratio, short
from fine_tuning import images, text, top_blocks
from scipy.special import expit
from sklearn import metrics as sk
from torch.nn import functional as F

from mlx import metrics
from mlx.base.components import Component
from mlx.calibration import HeldOut, Scored
from mlx.calibration.f_measure import F1
from mlx.datasets import Labels
from mlx.datasets.splits import stratify
from mlx.encoders import Encoding
from mlx.losses import Targets


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The best of a few times."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return min(times)


def scored(rows: int, labels: int) -> tuple[np.ndarray, np.ndarray]:
    """About five labels a row, and at least one."""
    random = np.random.default_rng(0)
    truth = random.random((rows, labels)) < 4 / labels
    truth[np.arange(rows), random.integers(labels, size=rows)] = True
    return truth.astype(int), random.normal(2 * truth - 3.0).astype(np.float32)


def labels_of(truth: np.ndarray) -> Labels:
    return Labels.from_matrix([str(label) for label in range(truth.shape[1])], truth)


def ranking(options: argparse.Namespace) -> None:
    from torchmetrics.functional import classification as tm

    truth, scores = scored(20_000, 500)
    expected: dict[str, float] = {}

    def scikit_learn() -> None:
        expected["map"], expected["macro_auc"] = (
            sk.average_precision_score(truth, scores),
            sk.roc_auc_score(truth, scores),
        )
        expected["lrap"] = sk.label_ranking_average_precision_score(truth, scores)
        expected["ranking_loss"], expected["coverage"] = (
            sk.label_ranking_loss(truth, scores),
            sk.coverage_error(truth, scores) - 1,
        )

    def torchmetrics() -> None:
        for name in ("average_precision", "auroc", "ranking_average_precision", "ranking_loss", "coverage_error"):
            getattr(tm, f"multilabel_{name}")(
                torch.from_numpy(scores), torch.from_numpy(truth), 500, validate_args=False
            )

    times = {"scikit-learn": seconds(scikit_learn), "torchmetrics": seconds(torchmetrics)}
    fastest, found = min(times, key=times.__getitem__), metrics.ranking_metrics(truth, scores)
    ratio("five ranking metrics", seconds(partial(metrics.ranking_metrics, truth, scores), 3), fastest, times[fastest])
    print(f"  largest difference from scikit-learn: {max(abs(found[key] - expected[key]) for key in expected):.1e}")
    scores = expit(scores.astype(float)).round(3)
    ours = seconds(partial(metrics.evaluate, truth, scores), 3)
    ratio("every metric, on scores with ties", ours, "scikit-learn's five ranking metrics", seconds(scikit_learn, 2))
    found = metrics.evaluate(truth, scores)
    print(f"  largest difference from scikit-learn: {max(abs(found[key] - expected[key]) for key in expected):.1e}")


def thresholds(options: argparse.Namespace) -> None:
    truth, scores = scored(20_000, 500)
    labels = labels_of(truth)
    ours = seconds(lambda: F1().fit(HeldOut(Scored(scores), labels)), 3)
    ratio(
        "f1 thresholds",
        ours,
        "precision_recall_curve",
        seconds(lambda: list(map(peers.best_f1_cut, truth.T, scores.T)), 2),
    )


def splits(options: argparse.Namespace) -> None:
    from iterstrat.ml_stratifiers import IterativeStratification

    truth, _ = scored(100_000, 100)
    theirs = seconds(lambda: IterativeStratification(truth > 0, np.full(5, 0.2), np.random.RandomState(0)))
    ratio(
        "five stratified folds",
        seconds(partial(stratify, labels_of(truth), [0.2] * 5, 0)),
        "iterative-stratification",
        theirs,
    )


def heads(options: argparse.Namespace) -> None:
    """Forward and backward at 150 labels, width 320 and a batch of 64; the loop has one module for each label."""
    truth, device = scored(64, 150)[0], options.device
    pooled = torch.randn(64, 320, device=device, requires_grad=True)
    y = torch.tensor(truth, dtype=torch.float32, device=device)

    def per_label_loss(networks: list[torch.nn.Module]) -> torch.Tensor:
        return F.binary_cross_entropy_with_logits(torch.cat([network(pooled) for network in networks], dim=1), y)

    def cocoa_loss(layers: list[torch.nn.Module]) -> torch.Tensor:
        losses = []
        for label, layer in enumerate(layers):
            logits = F.pad(layer(pooled).unflatten(1, (2, 10)), (0, 0, 1, 0))
            classes = torch.where(y[:, label, None] > 0, 2, y[:, head.partner[:, label]].long())
            weights = head.keep[:3, :, label].gather(0, classes)
            losses.append((F.cross_entropy(logits, classes, reduction="none") * weights).mean())
        return torch.stack(losses).mean()

    linear = partial(torch.nn.Linear, device=device)
    loops = {
        "per_label": (
            per_label_loss,
            [torch.nn.Sequential(linear(320, 8), torch.nn.GELU(), linear(8, 1)) for _ in range(150)],
        ),
        "cocoa": (cocoa_loss, [linear(320, 20) for _ in range(150)]),
    }
    for name, (loss, modules) in loops.items():
        head, looped = Component.of("head", name).build(320, 150).to(device), torch.nn.ModuleList(modules)
        head.setup(labels_of(truth), pooled.detach)

        def step(module: torch.nn.Module, value: Callable[[], torch.Tensor]) -> None:
            module.zero_grad()
            value().backward()

        ours = seconds(
            partial(step, head, lambda head=head: sum(head.loss(Encoding(pooled), Targets.from_dense(y)).values())), 30
        )
        ratio(
            f"a step of {name}", ours, "a loop over labels", seconds(partial(step, looped, partial(loss, modules)), 30)
        )


def process(*command: object) -> float:
    return seconds(partial(subprocess.run, list(map(str, command)), check=True, capture_output=True))


def default_run(options: argparse.Namespace, name: str) -> tuple[float, dict[str, float]]:
    with tempfile.TemporaryDirectory() as out:
        root = [f"data.root={options.root}"] * bool(options.root)
        taken = process(
            sys.executable, ROOT / "train.py", f"data={name}", *root, f"out={out}", f"trainer.device={options.device}"
        )
        return taken, json.loads(Path(out, "metrics.json").read_text())["test"]


def start_up(options: argparse.Namespace) -> None:
    script = "import torch; torch.optim.AdamW([torch.zeros(1, requires_grad=True)])"
    floor = min(process(sys.executable, "-c", script) for _ in range(2))
    for name in ("emotions", "yeast"):
        taken = default_run(options, name)[0]
        print(f"default run on {name}: {taken:.1f} s, {taken / floor:.2f} times torch and an optimiser ({floor:.2f} s)")


def whole_runs(options: argparse.Namespace) -> None:
    for name in ("bibtex", "corel5k"):
        data, (ours, found) = load(name, options.root), default_run(options, name)
        assert data.test
        with tempfile.TemporaryDirectory() as folder:
            theirs = process(*peers.libmultilabel_command(data, 0, Path(folder)))
            scores = np.load(Path(folder, "scores.npy"))
        ratio(f"default run on {name}", ours, "LibMultiLabel", theirs)
        other = metrics.evaluate(data.test.truth.dense(), scores, scores > 0)
        print(
            "  "
            + ", ".join(
                f"{key} {short(found[key])} to {short(other[key])}"
                for key in ("macro_f1_all_labels", "micro_f1", "map", "lrap")
            )
        )


PARTS = {
    part.__name__: part for part in (ranking, thresholds, splits, heads, start_up, whole_runs, text, images, top_blocks)
}

if __name__ == "__main__":
    parsed = arguments(__doc__, PARTS)
    for part in parsed.parts:
        PARTS[part](parsed)
