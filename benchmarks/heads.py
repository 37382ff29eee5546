"""The ablations of the heads in README.md: the structured heads against `linear`, on the standard test splits."""

import argparse
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from common import Figures, arguments, load, measure, repeated, short, spread, table, train
from scipy import sparse
from sklearn.linear_model import RidgeCV

from mlx import metrics
from mlx.base.components import Component
from mlx.datasets import Dataset, Labels, Splits, as_inputs
from mlx.encoders import Encoding
from mlx.encoders.scaling import unit_rows
from mlx.evaluation import evaluate, score

HEADS = ["linear", "per_label", "cocoa", "glocal", "seq2seq"]
TABLES = ["emotions", "scene", "yeast", "enron", "medical", "yahoo-arts"]
FROZEN = {"goemotions": {"_target_": "transformer"}, "ucmerced": {"_target_": "timm", "image_size": 128}}
# The skip path would lend every head the same linear model, and hide their differences.
MLP = {"_target_": "mlp", "skip_path": False}

COCOA = {
    "default": {},
    "undersample (paper)": {"balance": "undersample"},
    "weights": {"balance": "weights"},
    "no balancing": {"balance": "none"},
    "binary learner": {"binary_learner": True},
    "frequency-weighted": {"aggregation": "frequency"},
    "co-occurring partners": {"pairing": "cooccurring"},
}
PAPER = {"objective": "squared", "laplacian": "paper", "rank": 20, "coupling": 1.0, "ridge": 0.125, "bias": False}
GLOCAL = {
    "glocal": {},
    "no global term": {"global_weight": 0.0},
    "no local term": {"local_weight": 0.0},
    "neither term": {"global_weight": 0.0, "local_weight": 0.0},
    "paper's Laplacian": {"laplacian": "paper", "rank": 20},
    "paper's model": PAPER,
}
PUBLISHED = {"business": (0.054, 0.046), "education": (0.125, 0.122), "health": (0.0828, 0.0795)}


@cache
def data(name: str, root: str | None) -> Splits:
    """A set; for text and images, with the pooled features of the frozen pretrained encoder as its inputs."""
    splits = load(name, root)
    if name not in FROZEN:
        return splits
    encoder = Component.of("encoder", FROZEN[name]).build().fit(splits.train.inputs).eval()

    @torch.no_grad()
    def encoded(dataset: Dataset) -> Dataset:
        prepared, features = encoder.prepare(dataset.inputs), np.empty((len(dataset), encoder.width), np.float32)
        order = np.arange(len(dataset)) if prepared.lengths is None else np.argsort(prepared.lengths)
        for rows in np.array_split(order, len(order) // 64):
            with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
                features[rows] = encoder(prepared.batch(rows)).pooled.float()
        return replace(dataset, inputs=as_inputs(features))

    return Splits(**{split: encoded(dataset) for split, dataset in splits.named().items()})


def head_figures(options: argparse.Namespace, name: str, head: str, **head_options: Any) -> dict[str, np.ndarray]:
    def run(seed: int) -> Figures:
        encoder = {"_target_": "identity", "scaling": "none"} if name in FROZEN else MLP
        trainer = {"folds": 1} if name in ("goemotions", "bibtex") else {}
        return measure(
            data(name, options.root), seed, trainer, encoder=encoder, head={"_target_": head, **head_options}
        )

    return repeated(options, " ".join(["head", name, head, *(f"{k}={v}" for k, v in head_options.items())]), run)


def all_heads(options: argparse.Namespace, names: list[str]) -> None:
    found = {name: {head: head_figures(options, name, head) for head in HEADS} for name in names}
    for metric in ("map", "macro_f1_all_labels"):
        rows = [[name, *(spread(by_head[head][metric]) for head in HEADS)] for name, by_head in found.items()]
        means = [spread(np.mean([by_head[head][metric] for by_head in found.values()], axis=0)) for head in HEADS]
        table(metric, ["set", *HEADS], [*rows, ["mean", *means]])


def whole_sets(options: argparse.Namespace) -> None:
    """Subset accuracy, against `linear` also with the cut at 0.5 that suits this metric better than F1 cuts."""

    def at_half(name: str, seed: int) -> Figures:
        return measure(data(name, options.root), seed, encoder=MLP, decision="fixed")

    decoders, rows = ["seq2seq", "chain", "powerset", "crf"], []
    for name in ("yeast", "scene"):
        linear = [head_figures(options, name, "linear"), repeated(options, f"at half {name}", partial(at_half, name))]
        native = (head_figures(options, name, head)["native_subset_accuracy"] for head in decoders)
        rows.append([name, *(spread(figures["subset_accuracy"]) for figures in linear), *map(spread, native)])
    table("subset accuracy, decision=native", ["set", "linear", "linear at 0.5", *decoders], rows)


def cocoa(options: argparse.Namespace) -> None:
    def on_training_rows(name: str, seed: int) -> Figures:
        trainer = {"folds": 1} if name == "bibtex" else {}
        decision = {"_target_": "f1", "rows": "train"}
        return measure(data(name, options.root), seed, trainer, encoder=MLP, head="cocoa", decision=decision)

    sets, rows = ["scene", "bibtex"], []
    for label, variant in COCOA.items():
        found = [head_figures(options, name, "cocoa", **variant) for name in sets]
        rows.append([label, *(spread(figures[key]) for figures in found for key in ("val_map", "macro_f1_all_labels"))])
    found = [repeated(options, f"cocoa training rows {name}", partial(on_training_rows, name)) for name in sets]
    rows.append(
        [
            "F1 cuts on training rows (paper)",
            *(spread(f[key]) for f in found for key in ("val_map", "macro_f1_all_labels")),
        ]
    )
    table("COCOA", ["variant", *(f"{name} {key}" for name in sets for key in ("val mAP", "test macro-F1"))], rows)


def partly_observed(name: str, root: str | None, observed: float, seed: int) -> tuple[Splits, Labels]:
    """3,000 random rows with hidden labels and 2,000 to test on, as in the GLOCAL paper; and what was hidden."""
    parts = list(data(f"yahoo-{name}", root).named().values())
    labels = Labels(parts[0].truth.names, sparse.vstack([part.truth.matrix for part in parts], format="csr"))
    inputs = as_inputs(unit_rows(sparse.csr_array(np.vstack([part.inputs.numbers for part in parts]))))
    whole, rows = Dataset(name, np.arange(5000), inputs, labels), np.random.default_rng(seed).permutation(5000)
    training = whole[rows[:3000]]
    return Splits(
        replace(training, labels=training.truth.hide(1 - observed, seed)), None, whole[rows[3000:]]
    ), training.truth


def missing_run(options: argparse.Namespace, name: str, observed: float, method: str, seed: int) -> Figures:
    splits, hidden = partly_observed(name, options.root, observed, seed)
    training, test, truth = splits.train, splits.test, splits.train.truth.dense()
    assert test
    if method == "ridge":
        X, new = training.inputs.numbers.toarray(), test.inputs.numbers.toarray()
        fits = (
            RidgeCV([1, 3, 10, 30]).fit(X[known], y[known])
            for y, known in zip(truth.T, ~np.isnan(truth.T), strict=True)
        )
        return metrics.ranking_metrics(test.truth.dense(), np.column_stack([model.predict(new) for model in fits]))
    if method == "unknown as negative":
        splits = replace(splits, train=replace(training, labels=Labels.from_matrix(hidden.names, np.nan_to_num(truth))))
    head = {"_target_": "glocal", **GLOCAL[method]} if method in GLOCAL else "linear"
    model = train(splits, seed, {"folds": 3}, encoder="identity", head=head).model
    figures = evaluate(model, score(model, test)).metrics
    if method in GLOCAL:
        layer, prepared = model.network.heads[0], model.encoder.prepare(test.inputs)
        with torch.no_grad():
            predictions = model.network.pooled(prepared, np.arange(len(test))) @ layer.w @ layer.u.T
            figures["penalty"] = float(
                layer.roughness(predictions, layer.factors()).mean() / predictions.square().mean()
            )
    return figures


def missing(options: argparse.Namespace) -> None:
    cases = [(name, observed) for name in PUBLISHED for observed in (0.3, 0.7)]
    found = {
        method: [
            repeated(options, f"missing {n} {o} {method}", partial(missing_run, options, n, o, method))
            for n, o in cases
        ]
        for method in ["ridge", "masked BCE", "unknown as negative", *GLOCAL]
    }
    header = ["", *(f"{name} {observed:.0%}" for name, observed in cases)]
    published = ["published GLOCAL", *(short(value) for pair in PUBLISHED.values() for value in pair)]
    rows = [[method, *(spread(case["ranking_loss"]) for case in figures)] for method, figures in found.items()]
    table("ranking loss", header, [published, *rows])
    rows = [
        [method, *(spread(case["penalty"]) for case in found[method])] for method in ("glocal", "paper's Laplacian")
    ]
    table("f'Lf / f'f after training; 1 for a random Z", header, rows)


def unlisted(options: argparse.Namespace) -> None:
    """Half of the training positives are recorded as negatives; the test labels are whole."""

    def run(name: str, loss: str, seed: int) -> Figures:
        splits = data(name, options.root)
        truth = splits.train.truth.dense()
        kept = Labels.from_matrix(
            splits.train.truth.names, truth * (np.random.default_rng(seed).random(truth.shape) < 0.5)
        )
        return measure(
            replace(splits, train=replace(splits.train, labels=kept)), seed, {"folds": 3}, encoder=MLP, loss=loss
        )

    sets, keys, rows = ["emotions", "yeast", "enron"], ["map", "micro_f1"], []
    for loss in ("bce", "hill", "splc"):
        found = [repeated(options, f"unlisted {name} {loss}", partial(run, name, loss)) for name in sets]
        rows.append([loss, *(spread(figures[key]) for figures in found for key in keys)])
    table("half of the positives removed", ["loss", *(f"{name} {key}" for name in sets for key in keys)], rows)


def mlknn(options: argparse.Namespace) -> None:
    """Both on all of yeast's training rows, with the features as they are."""
    from skmultilearn.adapt import MLkNN

    splits = data("yeast", options.root)
    assert splits.test
    X, new = (dataset.inputs.numbers.toarray() for dataset in (splits.train, splits.test))
    head = Component.of("head", "mlknn").build(X.shape[1], len(splits.train.truth.names))
    for prepare in (head.setup, head.refresh):
        prepare(splits.train.truth, partial(torch.from_numpy, X))
    theirs = MLkNN(k=10).fit(X, splits.train.truth.dense().astype(int)).predict_proba(new).toarray()
    scores = {"mlx": head(Encoding(torch.from_numpy(new))), "scikit-multilearn-ng": theirs}
    rows = [
        [tool, f"{metrics.ranking_metrics(splits.test.truth.dense(), found)['lrap']:.4f}"]
        for tool, found in scores.items()
    ]
    table("ML-kNN on yeast, k = 10", ["", "LRAP"], rows)


PARTS = {
    "heads": partial(all_heads, names=[*TABLES, *FROZEN]),
    "whole_sets": whole_sets,
    "cocoa": cocoa,
    "missing": missing,
    "unlisted": unlisted,
    "mlknn": mlknn,
}

if __name__ == "__main__":
    parsed = arguments(__doc__, PARTS)
    for part in parsed.parts:
        PARTS[part](parsed)
