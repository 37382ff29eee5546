"""The tables of docs/measurements.md for hierarchies, descriptions, added labels and goals. They need --root."""

import argparse
import copy
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from best import with_test_rows
from common import Figures, arguments, load, measure, read, repeated, short, table, train
from instances import blended, cuad
from sklearn.metrics import average_precision_score, roc_auc_score

from mlx.datasets import Dataset, Labels, LabelSpace, Splits, as_inputs
from mlx.datasets.labels.hierarchy import Hierarchy
from mlx.evaluation import evaluate, score
from mlx.metrics.sets import Counts
from mlx.model import load as load_model
from mlx.training.fit import fit
from mlx.training.options import Options
from mlx.training.warm_start import WarmStart

C_HMCNN = {"cellcycle_fun": 0.255, "derisi_fun": 0.195, "eisen_fun": 0.306, "spo_fun": 0.215, "eisen_go": 0.455}
C_HMCNN |= {"enron_corr": 0.756, "imclef07d": 0.927}
TOP_GO_TERMS = ["GO0003674", "GO0005575", "GO0008150"]  # The papers leave them out of the score.
FROZEN = {"frozen": True}


def clus_splits(root: str, name: str) -> Splits:
    """As in the papers, the validation file is trained on too."""
    files = sorted(map(str, Path(root, "hierarchy", name).iterdir()))
    (test,) = (file for file in files if "test" in Path(file).name.lower())
    return read(root, train=[file for file in files if file != test], test=test)


def pooled_ap(splits: Splits, preset: str | None, seed: int) -> Figures:
    assert splits.test
    fitted = train(Splits(splits.train), seed, preset=preset)
    found, kept = fitted.model.prediction(splits.test.inputs), ~np.isin(fitted.model.labels, TOP_GO_TERMS)
    assert fitted.model.rule.hierarchy
    return {
        "pooled_ap": average_precision_score(splits.test.truth.dense()[:, kept].ravel(), found.logits[:, kept].ravel()),
        "orphans": int((fitted.model.rule.hierarchy.implied(found.chosen) & ~found.chosen).any(axis=1).sum()),
        "conditional": fitted.model.members.get("conditional", 0),
    }


def clus(options: argparse.Namespace) -> None:
    def row(name: str) -> list[object]:
        best = repeated(options, f"clus {name}", partial(pooled_ap, clus_splits(options.root, name), "best"))
        return [
            name,
            f"{best['pooled_ap'].mean():.4f}",
            C_HMCNN[name],
            best["orphans"].sum(),
            short(best["conditional"].mean()),
        ]

    table(
        "pooled AP", ["set", "preset=best", "C-HMCNN", "rows with an orphan", "conditional's share"], map(row, C_HMCNN)
    )


def cei(options: argparse.Namespace) -> None:
    files = {"train": "hierarchy/cei/documents.jsonl.gz", "text": "text"}
    flat = with_test_rows(read(options.root, **files))
    tree = with_test_rows(read(options.root, **files, hierarchy=str(Path(options.root, "hierarchy/cei/taxonomy.tsv"))))

    def hierarchical_f1(splits: Splits, head: str, seed: int) -> Figures:
        """The flat model's predictions get their ancestors too, as the measure has it."""
        assert tree.test and tree.test.truth.names == list(splits.train.truth.names)
        fitted, hierarchy, found = train(splits, seed, head=head), Hierarchy.of(tree.test.truth.space), {}
        assert hierarchy
        for split, scored in {"val": fitted.held_out, "test": score(fitted.model, tree.test)}.items():
            chosen = fitted.model.decide(scored.scored).chosen
            counts = Counts.along(0, scored.truth.reshape(-1, 1), (chosen | hierarchy.implied(chosen)).reshape(-1, 1))
            found[split] = counts.rates()["f1"][0]
        return found | {"orphans": (hierarchy.implied(chosen) & ~chosen).any(axis=1).mean()}

    runs = {"flat": (flat, "linear"), "hierarchy": (tree, "linear"), "hierarchy, conditional": (tree, "conditional")}
    found = ((name, repeated(options, f"cei {name}", partial(hierarchical_f1, *run))) for name, run in runs.items())
    table(
        "cei",
        ["", "val", "test", "rows with an orphan"],
        ([name, *(f"{v.mean():.4f}" for v in own.values())] for name, own in found),
    )


def described_cuad(root: str) -> Splits:
    return cuad(root, descriptions=str(Path(root, "text/cuad/label_descriptions.json")))


def descriptions(options: argparse.Namespace) -> None:
    splits = described_cuad(options.root)
    runs = {
        "TF-IDF": partial(measure, splits),
        "frozen windows": partial(measure, splits, encoder=FROZEN | {"windows": 512}),
        "preset=best": partial(blended, splits),
    }
    found = ((name, repeated(options, f"described cuad {name}", run)) for name, run in runs.items())
    table(
        "cuad with descriptions",
        ["", "map", "macro_f1_all_labels"],
        ([name, short(own["map"].mean()), short(own["macro_f1_all_labels"].mean())] for name, own in found),
    )


def with_few_positives(data: Dataset, columns: np.ndarray, count: int, seed: int) -> Dataset:
    """These labels keep `count` positives and as large a share of their negatives. Their other cells are unknown."""
    values, random = data.truth.dense(), np.random.default_rng(seed)
    for column in columns:
        positive, negative = (random.permutation(np.flatnonzero(values[:, column] == own)) for own in (1, 0))
        values[[*positive[count:], *negative[len(negative) * count // len(positive) :]], column] = np.nan
    return replace(data, labels=replace(Labels.from_matrix(data.truth.names, values), names=data.truth.space))


def few_shots(options: argparse.Namespace) -> None:
    """A third of cuad's labels get no training row, or five positives. The figure is their macro-AUC on test."""
    splits, encoder = described_cuad(options.root), FROZEN | {"windows": 512}
    assert splits.test
    truth, space = splits.test.truth.dense(), splits.train.truth.space

    def trial(seed: int) -> Figures:
        assert splits.test
        columns = np.flatnonzero((np.arange(len(space)) % 3 == seed % 3) & truth.any(axis=0))
        none, five = (with_few_positives(splits.train, columns, count, seed) for count in (0, 5))
        bare = replace(five, labels=replace(five.truth, names=LabelSpace(space)))
        sets = {"no row": none, "five rows": five, "five rows, no descriptions": bare}
        models = {name: train(Splits(data), seed, encoder=encoder).model for name, data in sets.items()}
        scores = {name: model.prediction(splits.test.inputs).logits for name, model in models.items()}
        model = models["no row"]
        rows, texts = model.embed(splits.test.inputs), model.embed(as_inputs(space.texts()))
        scores["cosine"] = rows @ texts.T / np.linalg.norm(rows, axis=1, keepdims=True)
        prepared = model.encoder.prepare(splits.test.inputs)
        encodings = (
            own for row in range(len(truth)) for _, own in model.network.encode_rows(prepared, np.array([row]))
        )
        scores["the best window's cosine"] = np.array(
            [(own.tokens[own.mask].numpy() @ texts.T).max(axis=0) for own in encodings]
        )
        return {name: roc_auc_score(truth[:, columns], own[:, columns]) for name, own in scores.items()}

    table(
        "few shots",
        ["", "macro-AUC"],
        ([name, short(own.mean())] for name, own in repeated(options, "few shots", trial).items()),
    )


def added_label(options: argparse.Namespace) -> None:
    """Reuters without one label and its rows; then 13 of those rows, and 200 others, that say only that label."""
    splits = load("reuters21578", options.root)
    names, values = splits.train.truth.names, splits.train.truth.dense()

    def trial(name: str, seed: int) -> Figures:
        assert splits.test
        random, others = np.random.default_rng(seed), [own for own in names if own != name]
        positive, negative = (random.permutation(np.flatnonzero(values[:, names.index(name)] == own)) for own in (1, 0))
        earlier, rows = splits.train[negative], splits.train[np.append(positive[:13], negative[:200])]
        with tempfile.TemporaryDirectory() as folder:
            train(Splits(replace(earlier, labels=earlier.truth.aligned(others))), seed).model.save(
                Path(folder, "model")
            )
            old = load_model(folder, "cpu")
        new_rows = replace(rows, labels=rows.truth.aligned([*others, name]).unknown_in(np.arange(len(others))))
        grown = fit(Options(seed=seed), Splits(new_rows), WarmStart(copy.deepcopy(old), keep_labels=True)).model
        retrained, found = train(Splits(splits.train[np.append(positive[:13], negative)]), seed).model, {}
        for title, model in {"old": old, "grown": grown, "retrained": retrained}.items():
            f1 = evaluate(
                model, score(model, replace(splits.test, labels=splits.test.truth.aligned(model.labels)))
            ).by_label["f1"]
            found |= {f"{title}, the others": f1[others].mean()} | (
                {f"{title}, the label": f1[name]} if name in f1 else {}
            )
        return found

    found = {
        name: repeated(options, f"added {name}", partial(trial, name)) for name in ("cocoa", "rubber", "gold", "cpi")
    }
    table(
        "F1",
        ["label", *found["cocoa"]],
        ([name, *(short(v.mean()) for v in own.values())] for name, own in found.items()),
    )


def local_correlations(options: argparse.Namespace) -> None:
    heads, rows = ["linear", "mlloc", "glocal"], []
    for name in ("emotions", "scene", "yeast", "enron", "medical"):
        run = partial(measure, load(name, options.root), encoder={"skip_path": False})
        found = [repeated(options, f"local {name} {head}", partial(run, head=head)) for head in heads]
        rows.append(
            [name, *(f"{short(own['map'].mean())} / {short(own['macro_f1_all_labels'].mean())}" for own in found)]
        )
    table("mAP / macro-F1", ["set", *heads], rows)


PARTS = {part.__name__: part for part in (clus, cei, descriptions, few_shots, added_label, local_correlations)}

if __name__ == "__main__":
    parsed = arguments(__doc__, PARTS)
    for part in parsed.parts:
        PARTS[part](parsed)
