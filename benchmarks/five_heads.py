"""Each head against `linear` where its paper says that it wins, with paired intervals: see docs/measurements.md.

Every head gets three settings, and keeps the one with the best held-out mAP on the frozen backbone's vectors. With it,
the top blocks are fine-tuned. Only then are the test rows scored. Finished runs are kept under --results.
"""

import argparse
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from common import arguments, load, read, repeated, short, table, train
from scipy import sparse

from mlx.base.components import Component
from mlx.calibration import HeldOut, Prediction, Scored
from mlx.datasets import Labels, Splits, as_inputs
from mlx.encoders.frozen import EncodingCache
from mlx.evaluation import score
from mlx.evaluation.intervals import Estimate, Outcomes
from mlx.metrics import evaluate
from mlx.training.fit import fit
from mlx.training.options import Options
from mlx.training.workspace import Workspace

SETTINGS: dict[str, list[dict[str, Any]]] = {
    "linear": [{}, {"loss": "asl"}, {"loss": "focal"}],
    "per_label": [{}, {"hidden": 16}, {"loss": "asl"}],
    "cocoa": [{}, {"balance": "none"}, {"pairing": "cooccurring"}],
    "glocal": [{}, *({"global_weight": weight, "local_weight": weight} for weight in (0.001, 0.01))],
    "seq2seq": [{}, {"hidden": 32}, {"beams": 3, "hidden": 128}],
}
BACKBONES = {
    "corel5k-photos": ({"_target_": "hf_vision", "image_size": 112, "augment": []}, 5),
    "nlupp-banking": ({"_target_": "transformer"}, 8),
    "goemotions": ({"_target_": "transformer"}, 3),
}
GAPS = ("30% known", "half of the tags missing")


@dataclass
class Problem:
    name: str
    options: argparse.Namespace

    @cached_property
    def splits(self) -> Splits:
        name, root = self.name, self.options.root
        if name == "goemotions":
            return Splits((splits := load(name, root)).train[:8000], None, splits.test)
        if name == "nlupp-banking":
            files = {split: f"text/{name}/{split}.jsonl" for split in ("train", "test")}
            return read(root, **files, text="text", labels="intents")
        return read(root, **{split: f"{name}/{split}.csv" for split in ("train", "test")}, image="file", labels="tags")

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace(encodings={})

    @cached_property
    def frozen(self) -> Splits:
        """The same rows, with the pretrained backbone's vectors as their inputs."""
        path, parts = self.options.results / f"vectors of {self.name}.npz", self.splits.named()
        if not path.exists():
            encoder = Component.of("encoder", BACKBONES[self.name][0] | {"frozen": True}).build()
            encoder, cache = encoder.fit(self.splits.train.inputs), EncodingCache(torch.device(self.options.device))
            np.savez(path, **{split: encoder.fixed_features(rows.inputs, cache) for split, rows in parts.items()})
        train_rows, test = (replace(rows, inputs=as_inputs(np.load(path)[split])) for split, rows in parts.items())
        return Splits(train_rows, None, test)

    def tuned(self, head: str, gaps: str) -> dict[str, Any]:
        def held_out_map(setting: dict[str, Any]) -> float:
            def run(seed: int) -> dict[str, float]:
                fitted = train(with_gaps(self.frozen, gaps), seed, {"folds": 1}, **choices(head, setting, "identity"))
                return fitted.held_out.validation_metrics()[0]

            return repeated(self.options, f"tuning {self.name} {gaps} {head} {setting}", run, 1)["map"][0]

        return max(SETTINGS[head], key=held_out_map)

    def predictions(self, head: str, gaps: str = "", is_frozen: bool = False) -> dict[str, Outcomes]:
        """The test rows under the default rule, and under the rules that suit whole sets."""
        path = self.options.results / f"{head} on {self.name} {gaps} {is_frozen}.npz"
        splits = with_gaps(self.frozen if is_frozen else self.splits, gaps)
        if not path.exists():
            backbone, epochs = BACKBONES[self.name]
            encoder = "identity" if is_frozen else backbone | {"train_blocks": 2}
            trainer = {"folds": 3} if is_frozen else {"folds": 1, "epochs": epochs}
            options = Options(choices(head, self.tuned(head, gaps), encoder), trainer, None, ["neural"])
            fitted = fit(options, replace(splits, test=None), None, Workspace() if is_frozen else self.workspace)
            scored, arrays = score(fitted.model, splits.test, fitted.model.decodes).scored, {}
            for rule in ["balanced_f1", "fixed", "example_f1", *(["native"] if fitted.model.decodes else [])]:
                decided = fitted.model.with_rule(rule, fitted.held_out).decider(scored)
                arrays |= {"logits": decided.logits, rule: decided.chosen}
            np.savez(path, **arrays)
        logits, *_ = (saved := dict(np.load(path))).values()
        # As `decision.at_least_one` does, where no training row is empty. A decoder would win by that alone.
        for rule in ("fixed", "example_f1") if self.splits.train.truth.positive.sum(axis=1).all() else ():
            saved[rule] |= ~saved[rule].any(axis=1, keepdims=True) & (logits == logits.max(axis=1, keepdims=True))
        return {rule: outcomes(splits.test.truth, logits, saved[rule]) for rule in saved.keys() - {"logits"}}

    def of_rare_labels(self, found: Outcomes) -> Outcomes:
        """Only the rarer half of the labels, as far as the test rows have them."""
        counts, labels = self.splits.train.truth.positive_counts, found.held_out.labels
        rare = np.flatnonzero((counts <= np.median(counts)) & (labels.positive_counts > 0))
        kept = Labels([labels.names[label] for label in rare], sparse.csr_array(labels.matrix[:, rare]))
        return outcomes(kept, found.prediction.logits[:, rare], found.prediction.chosen[:, rare])


def choices(head: str, setting: dict[str, Any], encoder: object) -> dict[str, Any]:
    options = {name: value for name, value in setting.items() if name != "loss"}
    return {"head": {"_target_": head, **options}, "loss": setting.get("loss"), "encoder": encoder}


def with_gaps(splits: Splits, gaps: str) -> Splits:
    labels = splits.train.truth
    if gaps == GAPS[0]:
        labels = labels.hide(0.7, 0)
    elif gaps:
        truth = labels.dense()
        labels = Labels.from_matrix(labels.names, truth * (np.random.default_rng(0).random(truth.shape) < 0.5))
    return replace(splits, train=replace(splits.train, labels=labels))


def outcomes(labels: Labels, logits: np.ndarray, chosen: np.ndarray) -> Outcomes:
    return Outcomes(HeldOut(Scored(logits), labels), Prediction(logits, chosen))


def figure(found: Outcomes, metric: str) -> float:
    return evaluate(found.held_out.truth, found.prediction.logits, found.prediction.chosen)[metric]


def gain(new: Outcomes, old: Outcomes, metric: str) -> str:
    if new is old:
        return short(figure(old, metric))
    gaps = (figure(new, metric) - figure(old, metric), new.replicates[metric] - old.replicates[metric])
    return "{:+.3f} ({:+.3f}, {:+.3f})".format(*Estimate.around(*gaps, new.unit_count)).replace("0.", ".")


def whole_labels(problem: Problem) -> None:
    found = {head: problem.predictions(head) for head in SETTINGS}
    rare = {head: problem.of_rare_labels(by_rule["balanced_f1"]) for head, by_rule in found.items()}
    columns = [("map", "balanced_f1"), ("macro_f1", "balanced_f1"), ("subset_accuracy", "fixed")]
    columns.append(("example_f1", "example_f1"))
    rows = [
        [
            f"{head} {problem.tuned(head, '') or ''}",
            *(gain(by_rule[rule], found["linear"][rule], metric) for metric, rule in columns),
            gain(rare[head], rare["linear"], "macro_f1"),
        ]
        for head, by_rule in found.items()
    ]
    native = (gain(found["seq2seq"]["native"], found["linear"][rule], metric) for metric, rule in columns[2:])
    header = ["head", *(f"{metric}, {rule}" for metric, rule in columns), "macro_f1 of the rare labels"]
    table(f"{problem.name}: linear, and the gains over it", header, [*rows, ["seq2seq, native", "", "", *native, ""]])


def missing_labels(problem: Problem) -> None:
    rows = []
    for is_frozen in [True, False] if problem.name == "nlupp-banking" else [True]:
        for gaps in GAPS:
            linear, glocal = (problem.predictions(head, gaps, is_frozen)["fixed"] for head in ("linear", "glocal"))
            rows.append([gaps, is_frozen, gain(linear, linear, "map"), gain(glocal, linear, "map")])
    table(f"{problem.name}: mAP", ["training labels", "frozen", "linear", "gain of glocal"], rows)


if __name__ == "__main__":
    parsed = arguments(__doc__, BACKBONES)
    for part in parsed.parts:
        whole_labels(chosen := Problem(part, parsed))
        missing_labels(chosen)
