"""What a row's given labels are worth to its others, and to `mlx suggest unit=cells`: see docs/measurements.md.

The default model of each set is trained once, under --results.
"""

import argparse
from dataclasses import replace
from functools import partial

import numpy as np
from common import Figures, arguments, load, read, repeated, short, table, train
from scipy import sparse

import mlx
from mlx.calibration import Prediction, Scored
from mlx.datasets import Labels, Splits
from mlx.datasets.labels.given import given_of
from mlx.evaluation import evaluate, score
from mlx.labelling.picks import suggest
from mlx.metrics import mean_average_precision
from mlx.metrics.reliability import Reliability

TABLES, PHOTOS, DRAWS = ("yeast", "enron", "emotions"), "corel5k-photos", 20


def masks(truth: np.ndarray, random: np.random.Generator) -> dict[str, np.ndarray]:
    """The cells that are given."""
    draws = random.random(truth.shape)
    one_positive = (truth > 0) & (draws * truth == (draws * truth).max(axis=1, keepdims=True))
    half_of_positives = (truth > 0) & (draws < 0.5)
    one_cell = draws == draws.max(axis=1, keepdims=True)
    return {"half": draws < 0.5, "one cell": one_cell, "90%": draws < 0.9, "one positive": one_positive} | {
        "half of the positives": half_of_positives
    }


def hidden_figures(truth: np.ndarray, is_given: np.ndarray, prediction: Prediction) -> list[float]:
    """The mAP and the calibration error of the other cells, in the rows that have a given one."""
    hidden = np.where(is_given | ~is_given.any(axis=1, keepdims=True), np.nan, truth)
    error = Reliability.of(hidden, prediction.probabilities).calibration_error
    return [mean_average_precision(hidden, prediction.logits), error]


def defaults(options: argparse.Namespace, names: tuple[str, ...]) -> None:
    rows = []
    for name in names:
        files = {split: f"{PHOTOS}/{split}.csv" for split in ("train", "test")}
        splits = (
            read(options.root, **files, image="file", labels="tags") if name == PHOTOS else load(name, options.root)
        )
        if not (folder := options.results / f"default on {name}").exists():
            train(splits, 0).model.save(folder)
        model, truth, random = mlx.load(folder), splits.test.truth.dense(), np.random.default_rng(0)
        scored, found = Scored.joined(list(model.raw_chunks(splits.test.inputs))), {}
        for kind, is_given in (pair for _ in range(DRAWS) for pair in masks(truth, random).items()):
            given = given_of(np.where(is_given, truth, np.nan), model.label_space)
            both = (model.decider(scored), model.decider.given(scored, given))
            found.setdefault(kind, []).append([hidden_figures(truth, is_given, each) for each in both])
        rows += [[name, kind, *map(short, np.mean(draws, axis=0).T.ravel())] for kind, draws in found.items()]
    header = ["set", "given", "mAP: input alone", "with given", "calibration error: input alone", "with given"]
    table("the cells that are not given", header, rows)


def heads(options: argparse.Namespace) -> None:
    def run(splits: Splits, head: str, seed: int) -> Figures:
        model, truth = train(splits, seed, head=head, members=["neural"]).model, splits.test.truth.dense()
        links, random, found = model.decider.links, np.random.default_rng(seed), []
        ways = {"the links": replace(links, mix=None), "the head": None, "both": links}
        for is_given in (masks(truth, random)["half"] for _ in range(5)):
            given = given_of(np.where(is_given, truth, np.nan), model.label_space)
            models = (replace(model, decider=replace(model.decider, links=own)) for own in ways.values())
            found.append(
                [hidden_figures(truth, is_given, each.prediction(splits.test.inputs, given))[0] for each in models]
            )
        return dict(zip(ways, np.mean(found, axis=0).tolist(), strict=True))

    rows = []
    for name, head in ((name, head) for name in TABLES for head in ("glocal", "seq2seq")):
        found = repeated(options, f"given {name} {head}", partial(run, load(name, options.root), head))
        rows.append([name, head, *(short(values.mean()) for values in found.values())])
    table("mAP with half of the cells given", ["set", "head", *found], rows)


def cells(options: argparse.Namespace) -> None:
    """30% of the training cells are known, and 300 more are asked for."""

    def run(splits: Splits, seed: int) -> Figures:
        truth, rows = splits.train.truth, replace(splits.train, labels=splits.train.truth.hide(0.7, seed))
        model, figures = train(Splits(rows), seed, {"folds": 3}).model, {}
        plain = replace(model, decider=replace(model.decider, links=None))
        for way, picker in {"input alone": plain, "with links": model}.items():
            picks, known = suggest(picker, rows, 300, cells=True), rows.truth.dense()
            answers = truth.dense()[picks.rows, picks.labels]
            guesses = model.predict_proba(rows.inputs, known)[picks.rows, picks.labels] > 0.5
            known[picks.rows, picks.labels] = answers
            answered = replace(rows, labels=Labels(truth.names, sparse.csr_array(known)))
            new = train(Splits(answered), seed, {"folds": 3}).model
            figures[f"{way}: guessed wrongly"] = float(np.mean(guesses != answers))
            figures[f"{way}: test mAP"] = evaluate(new, score(new, splits.test)).metrics["map"]
        return figures

    found = {name: repeated(options, f"cells {name}", partial(run, load(name, options.root))) for name in TABLES}
    rows = [[name, *(short(values.mean()) for values in figures.values())] for name, figures in found.items()]
    table("suggest unit=cells", ["set", *found[TABLES[0]]], rows)


PARTS = {"tables": partial(defaults, names=TABLES), "photos": partial(defaults, names=(PHOTOS,)), "heads": heads}
PARTS["cells"] = cells

if __name__ == "__main__":
    parsed = arguments(__doc__, PARTS)
    for part in parsed.parts:
        PARTS[part](parsed)
