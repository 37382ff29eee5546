"""`mlx compare`."""

import json
import logging
import time
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from mlx.architecture import Architecture
from mlx.cli import console, folders, summaries
from mlx.cli.launch import Config
from mlx.cli.sources import Sources
from mlx.cli.train import evaluate_run, write_run_results
from mlx.components import checked_options
from mlx.datasets import Splits
from mlx.datasets.dataset import fingerprint
from mlx.encoders.matrices import Matrix
from mlx.errors import nearest, require
from mlx.model import load
from mlx.network import Network
from mlx.storage import write_csv, write_json
from mlx.training import Settings, fit, records
from mlx.training.baselines import BASELINES, run_baseline

log = logging.getLogger(__name__)

Result = dict[str, Any]  # Metrics by split, and "seconds".
_METRICS = ["macro_f1", "micro_f1", "map", "lrap", "subset_accuracy"]
_LOWER_IS_BETTER = ["hamming_loss", "ranking_loss", "coverage", "one_error"]


def run(config: Config) -> None:
    settings, metric = Settings(**checked_options(Settings, config["trainer"], "trainer")), config["metric"]
    known = [*_METRICS, "example_f1", "macro_auc", *_LOWER_IS_BETTER]
    require(metric in known, f"cannot rank by {metric!r}; {nearest(str(metric), known)}")
    require(config["seeds"] > 0, "seeds must be positive")
    for name in config["baselines"]:
        require(name in BASELINES, f"there is no baseline {name!r}; {nearest(name, BASELINES)}")
    folder, sources = folders.output_folder(config["out"]), Sources.of(config["data"])
    splits = sources.splits()
    entries = _entries(config, splits.train.inputs.kind)
    summaries.show_data(splits.named())
    if config["baselines"] and splits.train.truth.unknown.nnz:
        log.warning("the scikit-learn baselines cannot skip unknown labels, and train on them as negatives")
    encodings: dict[Any, Any] = {}

    def trained(architecture: Architecture, seed: int, place: Path) -> Result:
        fitted = fit(splits.train, splits.val, architecture, settings, seed, encodings=encodings)
        model = replace(fitted.model, reading=sources.for_model())
        model.save(place / "model")
        records.write(place, fitted, splits)
        write_run_results(place, model, evaluate_run(model, fitted, splits), fitted, splits)
        return json.loads((place / "metrics.json").read_bytes())

    first = next(iter(entries))
    features = cache(lambda: _features(folder / first / "seed_0", entries[first], splits, encodings))

    def baseline(name: str, seed: int, place: Path) -> Result:
        record = records.read(folder / first / f"seed_{seed}", splits.train.truth.names)
        return run_baseline(
            name, splits, features(), record.fold_of_row, record.held_out, entries[first].decision.build(), seed
        )

    jobs: dict[str, Any] = {name: partial(trained, architecture) for name, architecture in entries.items()}
    jobs |= {f"sklearn-{name}": partial(baseline, name) for name in config["baselines"]}
    with folders.exclusive(folder):
        _check_same_comparison(folder, config, splits)
        results = {
            name: [_once(job, seed, folder / name / f"seed_{seed}") for seed in range(config["seeds"])]
            for name, job in jobs.items()
        }
        sign = 1 if metric in _LOWER_IS_BETTER else -1
        ranked = sorted(results, key=lambda name: sign * _values(results[name], "val", metric).mean())
        _leaderboard(folder, {name: results[name] for name in ranked}, metric)
    winner = next(name for name in ranked if name in entries)
    console.say(
        f"Ranked on validation {metric} alone. The best mlx model: {folder / winner / 'seed_0' / 'model'}", "bold"
    )


def _entries(config: Config, kind: str) -> dict[str, Architecture]:
    """Every head with its default loss, and the first head that takes a loss with each of the others."""
    choose = partial(Architecture.choose, kind, config["encoder"], decision=config["decision"])
    entries = {head: choose(head) for head in config["heads"]}
    host = next((head for head, architecture in entries.items() if architecture.loss), "linear")
    entries |= {
        f"{host}+{loss}": choose(host, loss) for loss in config["losses"] if loss != "bce" or host not in entries
    }
    require(entries, "heads= and losses= name nothing to compare")
    return entries


def _check_same_comparison(folder: Path, config: Config, splits: Splits) -> None:
    """Finished entries are reused, which is right only for the same data and settings."""
    identity = {key: config[key] for key in ("encoder", "decision", "trainer")}
    identity["data"] = {name: fingerprint(dataset) for name, dataset in splits.named().items()}
    path = folder / "comparison.json"
    before = json.loads(path.read_bytes()) if path.exists() else identity
    changed = [key for key in identity if before[key] != identity[key]]
    require(not changed, f"{folder}: holds a comparison with other {' and '.join(changed)}; choose another out=")
    write_json(path, identity)


def _once(job: Any, seed: int, place: Path) -> Result:
    path = place / "result.json"
    if not path.exists():
        started = time.perf_counter()
        by_split = {
            split: {k: None if v != v else v for k, v in found.items()} for split, found in job(seed, place).items()
        }
        write_json(path, by_split | {"seconds": time.perf_counter() - started})
        console.say(f"{place.parent.name}, seed {seed}: {time.perf_counter() - started:.1f} s", "dim")
    return json.loads(path.read_bytes())


def _features(
    run_folder: Path, architecture: Architecture, splits: Splits, encodings: dict[Any, Any]
) -> dict[str, Any]:
    """What the baselines learn from: the prepared matrix, or the encoder's output before any fine-tuning."""
    model = load(run_folder, trust=[part.cls for part in vars(architecture).values() if part])
    shared = {key[0]: found.pooled for key, found in encodings.items()}
    if not model.encoder.trains_quickly:
        encoder = architecture.encoder.build().fit(splits.train.inputs)
        model.network = Network([encoder], model.network.heads).to(model.network.device)
    features = {}
    for split, dataset in splits.named().items():
        if id(dataset) in shared:
            features[split] = shared[id(dataset)]
        elif isinstance(prepared := model.encoder.prepare(dataset.inputs), Matrix):
            features[split] = prepared.matrix
        else:
            features[split] = model.network.pooled(prepared, np.arange(len(dataset))).numpy()
    return features


def _values(results: list[Result], split: str, metric: str) -> np.ndarray:
    return np.array([result[split][metric] for result in results], float)


def _leaderboard(folder: Path, results: dict[str, list[Result]], metric: str) -> None:
    splits = [split for split in ("val", "test") if split in next(iter(results.values()))[0]]
    columns = [(split, name) for split in splits for name in dict.fromkeys([metric, *_METRICS])]
    shown = list(dict.fromkeys([columns[0], *((splits[-1], name) for name in (metric, "micro_f1", "map"))]))
    saved: list[list[Any]] = [["model", *(f"{s}_{n}{end}" for s, n in columns for end in ("", "_std")), "seconds"]]
    printed = []
    for name, runs in results.items():
        figures = {column: _values(runs, *column) for column in columns}
        spreads = {column: (values.mean(), values.std(ddof=len(values) > 1)) for column, values in figures.items()}
        seconds = np.mean([result["seconds"] for result in runs])
        saved.append(
            [name, *(round(float(value), 5) for pair in spreads.values() for value in pair), round(float(seconds), 2)]
        )
        printed.append(
            [name, *("{:.3f}±{:.3f}".format(*spreads[column]).replace("0.", ".") for column in shown), f"{seconds:.1f}"]
        )
    write_csv(folder / "leaderboard.csv", saved)
    console.table(["model", *(f"{split}\n{name}" for split, name in shown), "s"], printed)
