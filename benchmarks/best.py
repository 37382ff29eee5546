"""The tables of docs/measurements.md for preset=best, each beside the default in the same run."""

import argparse
import tempfile
import time
from functools import cache, partial

import numpy as np
from accuracy import METRICS, TABLES
from common import Figures, arguments, load, repeated, short, table, train

from mlx import metrics
from mlx.datasets import Splits
from mlx.evaluation import evaluate, score

UNSEEN_TABLES = ["cal500", "corel5k", "foodtruck", "langlog"]  # No setting of the preset was chosen on these.
MINILM, _TRIAL_STEPS = "sentence-transformers/all-MiniLM-L6-v2", 15
data = cache(load)


def measure(splits: Splits, preset: str | None, minutes: float | None, seed: int) -> Figures:
    """Test metrics, the seconds to train and to predict the test rows, and each member's share."""
    assert splits.test
    started = time.perf_counter()
    fitted = train(splits, seed, {"minutes": minutes}, preset)
    figures = evaluate(fitted.model, score(fitted.model, splits.test)).metrics
    figures["seconds"] = time.perf_counter() - started
    figures |= {f"val_{key}": own for key, own in fitted.validation().metrics.items()}
    return figures | {f"share of {name}": fitted.model.members.get(name, 0) for name in fitted.by_member}


def side_by_side(options: argparse.Namespace, sets: dict[str, Splits], minutes: float | None = None) -> None:
    rows, found = [], {}
    for name, splits in sets.items():
        default = repeated(options, f"best {name} default", partial(measure, splits, None, None))
        best = repeated(options, f"best {name} preset", partial(measure, splits, "best", minutes))
        found[name] = np.array([[own[key].mean() for key in [*METRICS, "seconds"]] for own in (default, best)])
        shares = {key.removeprefix("share of "): own.mean() for key, own in best.items() if key.startswith("share")}
        rows.append([name, ", ".join(f"{member} {share:.0%}" for member, share in shares.items())])
    found |= {"the mean": np.mean(list(found.values()), axis=0)} if len(found) > 3 else {}
    figures = (
        [name, *(" / ".join(map(short, own[:-1])) for own in pair), *(f"{own[-1]:.0f}" for own in pair)]
        for name, pair in found.items()
    )
    table(" / ".join(METRICS), ["set", "default", "preset=best", "seconds, default", "preset"], figures)
    table("shares", ["set", "members"], rows)


def with_test_rows(splits: Splits) -> Splits:
    """A set without a standard split gives every fifth row to the test."""
    if splits.test:
        return splits
    is_test = np.arange(len(splits.train)) % 5 == 0
    return Splits(splits.train[np.flatnonzero(~is_test)], None, splits.train[np.flatnonzero(is_test)])


def tables(options: argparse.Namespace) -> None:
    side_by_side(options, {name: data(name, options.root) for name in TABLES})


def unseen_tables(options: argparse.Namespace) -> None:
    side_by_side(options, {name: with_test_rows(data(name, options.root)) for name in UNSEEN_TABLES})


def few_rows(root: str | None, rows: int) -> Splits:
    """Random training rows of GoEmotions, without its validation file, and all of its test rows."""
    whole = data("goemotions", root)
    return Splits(whole.train[np.random.default_rng(0).permutation(len(whole.train))[:rows]], None, whole.test)


def setfit(splits: Splits, seconds: float, seed: int) -> Figures:
    """SetFit on MiniLM with its defaults. Its fine-tuning alone may take all of `seconds`."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    assert splits.test
    truth = splits.train.truth.dense().astype(int)
    rows = Dataset.from_dict({"text": list(splits.train.inputs.items), "label": truth.tolist()})

    def trainer(steps: int) -> Trainer:
        model = SetFitModel.from_pretrained(MINILM, multi_target_strategy="one-vs-rest", device="cpu")
        quiet = {
            "output_dir": tempfile.mkdtemp(),
            "report_to": "none",
            "save_strategy": "no",
            "show_progress_bar": False,
        }
        return Trainer(model, TrainingArguments(max_steps=steps, seed=seed, **quiet), rows)

    trial, started = trainer(_TRIAL_STEPS), time.perf_counter()
    trial.train_embeddings(list(rows["text"])[:100], truth[:100].tolist())
    whole = trainer(int(_TRIAL_STEPS * seconds / (time.perf_counter() - started)))
    started = time.perf_counter()
    whole.train()
    scores = whole.model.predict_proba(list(splits.test.inputs.items), as_numpy=True)
    return metrics.evaluate(splits.test.truth.dense(), scores, scores > 0.5) | {
        "seconds": time.perf_counter() - started
    }


def few_texts(options: argparse.Namespace) -> None:
    sets = {f"goemotions {rows}": few_rows(options.root, rows) for rows in (200, 1000, 4000)}
    side_by_side(options, sets, minutes=3)
    rows = []
    for name, splits in sets.items():
        ours = repeated(options, f"best {name} preset", partial(measure, splits, "best", 3))
        peer = repeated(options, f"best {name} setfit", partial(setfit, splits, ours["seconds"].mean()))
        rows.append([name, " / ".join(short(peer[key].mean()) for key in METRICS), f"{peer['seconds'].mean():.0f}"])
    table("SetFit", ["set", " / ".join(METRICS), "seconds"], rows)


def reuters(options: argparse.Namespace) -> None:
    side_by_side(options, {"reuters21578": data("reuters21578", options.root)}, minutes=12)


def goemotions(options: argparse.Namespace) -> None:
    side_by_side(options, {"goemotions": data("goemotions", options.root)}, minutes=55)


PARTS = {part.__name__: part for part in (tables, unseen_tables, few_texts, reuters, goemotions)}

if __name__ == "__main__":
    parsed = arguments(__doc__, PARTS)
    for part in parsed.parts:
        PARTS[part](parsed)
