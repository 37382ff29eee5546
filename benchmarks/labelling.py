"""The tables of docs/labelling.md: `audit` against cleanlab, and `suggest` against random picks."""

import argparse
from dataclasses import replace
from functools import cache, partial

import numpy as np
from common import Figures, arguments, load, repeated, spread, table, train
from scipy.special import expit
from sklearn.metrics import average_precision_score

from mlx.datasets import Dataset, Labels, Splits
from mlx.evaluation import evaluate, score
from mlx.labelling.picks import suggest
from mlx.labelling.suspects import suspects

FLIPPED = 0.02
ROUNDS, ROWS_A_ROUND = 4, 100
data = cache(load)


def with_errors(dataset: Dataset, seed: int) -> tuple[Dataset, np.ndarray]:
    """The ten commonest labels with some cells flipped, and which ones."""
    common = np.argsort(-dataset.truth.positive_counts, kind="stable")[:10]
    truth = dataset.truth.dense()[:, common] > 0
    flipped = np.random.default_rng(seed).random(truth.shape) < FLIPPED
    labels = Labels.from_matrix([dataset.truth.names[label] for label in common], truth ^ flipped)
    return replace(dataset, labels=labels), flipped


def audited(dataset: Dataset, seed: int) -> Figures:
    """Average precision at finding the flipped cells, and the rows that have one, from the same probabilities."""
    from cleanlab.multilabel_classification import rank

    noisy, flipped = with_errors(dataset, seed)
    fitted = train(Splits(noisy, None, None), seed)
    held_out = fitted.model.calibration.applied(fitted.held_out)
    found, doubt = suspects(held_out, least_doubt=0), np.zeros(flipped.shape)
    doubt[found.rows, found.labels] = found.doubt
    given = [np.flatnonzero(row).tolist() for row in noisy.truth.dense()], expit(held_out.scores.astype(float))
    by_cell, by_row = rank.get_label_quality_scores_per_class(*given), rank.get_label_quality_scores(*given)
    return {
        "cells mlx": average_precision_score(flipped.ravel(), doubt.ravel()),
        "cells cleanlab": average_precision_score(flipped.ravel(), -by_cell.ravel()),
        "rows mlx": average_precision_score(flipped.any(axis=1), doubt.max(axis=1)),
        "rows cleanlab": average_precision_score(flipped.any(axis=1), -by_row),
    }


def audit(options: argparse.Namespace) -> None:
    found = {
        name: repeated(options, f"audit {name}", partial(audited, data(name, options.root).train))
        for name in ("scene", "reuters21578")
    }
    rows = [[name, *map(spread, figures.values())] for name, figures in found.items()]
    table("average precision at finding flipped labels", ["set", *found["scene"]], rows)


def learning_curve(pool: Dataset, test: Dataset, at_random: bool, seed: int) -> Figures:
    """Both ways start from the same random rows, and train from scratch after each round."""
    order, figures = np.random.default_rng(seed).permutation(len(pool)), {}
    labelled, rest = order[:ROWS_A_ROUND], order[ROWS_A_ROUND:]
    for _ in range(ROUNDS + 1):
        model = train(Splits(pool[labelled], None, None), seed, {"folds": 3}).model
        found = evaluate(model, score(model, test)).metrics
        figures |= {f"{key} {len(labelled)}": found[key] for key in ("macro_f1_all_labels", "micro_f1")}
        unlabelled = replace(pool[rest], labels=None)
        picks = np.arange(ROWS_A_ROUND) if at_random else suggest(model, unlabelled, ROWS_A_ROUND).rows
        labelled, rest = np.append(labelled, rest[picks]), np.delete(rest, picks)
    return figures


def curves(options: argparse.Namespace) -> None:
    sizes = [ROWS_A_ROUND * (done + 1) for done in range(ROUNDS + 1)]
    found = {}
    for name in ("scene", "reuters21578"):
        splits = data(name, options.root)
        for way in ("suggest", "random"):
            run = partial(learning_curve, splits.train, splits.test, way == "random")
            found[name, way] = repeated(options, f"curve {name} {way}", run)
    for metric in ("macro_f1_all_labels", "micro_f1"):
        rows = [[*case, *(spread(figures[f"{metric} {size}"]) for size in sizes)] for case, figures in found.items()]
        table(f"{metric} by labelled rows", ["set", "picks", *map(str, sizes)], rows)


PARTS = {"audit": audit, "suggest": curves}

if __name__ == "__main__":
    parsed = arguments(__doc__, PARTS)
    for part in parsed.parts:
        PARTS[part](parsed)
