"""What `mlx compare` does: heads, losses and scikit-learn baselines on the same folds, ranked on held-out rows."""

import json
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from mlx.architecture import Architecture
from mlx.components import Component
from mlx.datasets import Splits
from mlx.datasets.dataset import fingerprint
from mlx.datasets.sources import Sources
from mlx.errors import nearest, require
from mlx.hardware import pick_device
from mlx.members.settings import Settings
from mlx.model import load
from mlx.storage import write_csv, write_json
from mlx.training import folders, records
from mlx.training.baselines import BASELINES, run_baseline
from mlx.training.fit import encoding_cache, fit
from mlx.training.results import evaluate_run, write_run_results

log = logging.getLogger(__name__)

Result = dict[str, Any]  # Metrics by split, and "seconds".
_METRICS = ["macro_f1", "micro_f1", "map", "lrap", "subset_accuracy"]
_LOWER_IS_BETTER = ["hamming_loss", "ranking_loss", "coverage", "one_error"]


@dataclass(frozen=True)
class Comparison:
    """`results` has each entry's result for every seed, the best first. `best` is the best mlx model's folder."""

    results: dict[str, list[Result]]
    best: Path

    @property
    def splits(self) -> list[str]:
        return [split for split in ("val", "test") if split in next(iter(self.results.values()))[0]]

    def spread(self, name: str, split: str, metric: str) -> tuple[float, float]:
        """Return an entry's mean and standard deviation over the seeds."""
        values = np.array([result[split][metric] for result in self.results[name]], float)
        return float(values.mean()), float(values.std(ddof=len(values) > 1))

    def seconds(self, name: str) -> float:
        return float(np.mean([result["seconds"] for result in self.results[name]]))


def compare(
    sources: Sources,
    out: str | Path | None = None,
    *,
    heads: Sequence[str] = ("linear",),
    losses: Sequence[str] = (),
    baselines: Sequence[str] = (),
    seeds: int = 3,
    metric: str = "macro_f1",
    settings: Settings | None = None,
    on_data: Callable[[Splits], None] = lambda splits: None,
    on_result: Callable[[str, int, float], None] = lambda name, seed, seconds: None,
    **choices: Any,
) -> Comparison:
    """Train every entry with every seed, and write leaderboard.csv. Entries that `out` already holds are reused.

    Args:
        on_data, on_result: Called once the data is read, and after each new result.
        choices: The encoders and the decision rule that all entries share; see `Architecture.choose`.
    """
    settings, known = settings or Settings(), [*_METRICS, "example_f1", "macro_auc", *_LOWER_IS_BETTER]
    require(metric in known, f"cannot rank by {metric!r}; {nearest(str(metric), known)}")
    require(seeds > 0, "seeds must be positive")
    for name in baselines:
        require(name in BASELINES, f"there is no baseline {name!r}; {nearest(name, BASELINES)}")
    folder = folders.output_folder(out)
    folders.refuse_clashes(folder, ["comparison.json", "leaderboard.csv"])
    splits = sources.splits()
    entries = _entries(partial(Architecture.choose, splits.train.inputs.kinds, **choices), heads, losses)
    on_data(splits)
    if baselines and splits.train.truth.unknown.nnz:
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
    features = cache(lambda: _features(folder / first / "seed_0", entries[first], splits, settings, encodings))

    def baseline(name: str, seed: int, place: Path) -> Result:
        record = records.read(folder / first / f"seed_{seed}", splits.train.truth.names)
        rule = entries[first].decision.build()
        return run_baseline(name, splits, features(), record.fold_of_row, record.held_out, rule, seed)

    def once(name: str, job: Callable[[int, Path], Result], seed: int) -> Result:
        path, started = folder / name / f"seed_{seed}" / "result.json", time.perf_counter()
        folders.refuse_clashes(path.parent, [path.name, "model", *folders.RESULTS, *folders.RECORDS])
        if not path.exists():
            found = {
                split: {k: None if v != v else v for k, v in own.items()}
                for split, own in job(seed, path.parent).items()
            }
            write_json(path, found | {"seconds": time.perf_counter() - started})
            on_result(name, seed, time.perf_counter() - started)
        return json.loads(path.read_bytes())

    jobs: dict[str, Any] = {name: partial(trained, architecture) for name, architecture in entries.items()}
    jobs |= {f"sklearn-{name}": partial(baseline, name) for name in baselines}
    with folders.exclusive(folder):
        _check_same_comparison(folder, choices, settings, splits)
        unranked = Comparison(
            {name: [once(name, job, seed) for seed in range(seeds)] for name, job in jobs.items()}, folder
        )
        sign = 1 if metric in _LOWER_IS_BETTER else -1
        ranked = sorted(jobs, key=lambda name: sign * unranked.spread(name, "val", metric)[0])
        winner = next(name for name in ranked if name in entries)
        comparison = Comparison({name: unranked.results[name] for name in ranked}, folder / winner / "seed_0" / "model")
        _write_leaderboard(folder / "leaderboard.csv", comparison, metric)
    return comparison


def _entries(
    choose: Callable[..., Architecture], heads: Sequence[str], losses: Sequence[str]
) -> dict[str, Architecture]:
    """Every head with its default loss, and the first head that takes a loss with each of the others."""
    entries = {head: choose(head=head) for head in heads}
    host = next((head for head, architecture in entries.items() if architecture.loss), "linear")
    entries |= {
        f"{host}+{loss}": choose(head=host, loss=loss) for loss in losses if loss != "bce" or host not in entries
    }
    require(entries, "heads= and losses= name nothing to compare")
    return entries


def _check_same_comparison(folder: Path, choices: dict[str, Any], settings: Settings, splits: Splits) -> None:
    """Finished entries are reused, which is right only for the same data and settings."""
    data = {name: fingerprint(dataset) for name, dataset in splits.named().items()}
    identity = json.loads(json.dumps(choices | {"trainer": asdict(settings), "data": data}, default=_described))
    path = folder / "comparison.json"
    before = json.loads(path.read_bytes()) if path.exists() else identity
    changed = [key for key in identity | before if before.get(key) != identity.get(key)]
    require(not changed, f"{folder}: holds a comparison with other {' and '.join(changed)}; choose another out=")
    write_json(path, identity)


def _described(choice: Any) -> Any:
    return choice.saved() if isinstance(choice, Component) else repr(choice)


def _features(
    run_folder: Path, architecture: Architecture, splits: Splits, settings: Settings, encodings: dict[Any, Any]
) -> dict[str, Any]:
    """What the baselines learn from: the prepared matrix, or the encoder's output before any fine-tuning."""
    encoder = load(run_folder, "cpu", [part.cls for part in architecture.components.values()]).encoder
    if not encoder.trains_quickly:
        encoder = architecture.build_encoder().fit(splits.train.inputs)
    shared = encoding_cache(architecture, settings, pick_device(settings.device), encodings)
    return {split: encoder.fixed_features(dataset.inputs, shared) for split, dataset in splits.named().items()}


def _write_leaderboard(path: Path, comparison: Comparison, metric: str) -> None:
    columns = [(split, name) for split in comparison.splits for name in dict.fromkeys([metric, *_METRICS])]
    rows: list[list[Any]] = [["model", *(f"{s}_{n}{end}" for s, n in columns for end in ("", "_std")), "seconds"]]
    for name in comparison.results:
        figures = (round(value, 5) for column in columns for value in comparison.spread(name, *column))
        rows.append([name, *figures, round(comparison.seconds(name), 2)])
    write_csv(path, rows)
