"""What `mlx compare` does: encoders, heads, losses and baselines on the same folds, ranked on held-out rows."""

import json
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlx.base.components import Component, plain
from mlx.base.errors import nearest, require
from mlx.base.hardware import pick_device
from mlx.base.outputs import writing
from mlx.base.storage import write_csv, write_json
from mlx.datasets import Splits
from mlx.datasets.dataset import fingerprint
from mlx.datasets.learned_rows import LearnedRows
from mlx.datasets.sources import Sources
from mlx.members.architecture import Architecture
from mlx.members.settings import Settings
from mlx.metrics.meanings import LOWER_IS_BETTER
from mlx.model import load
from mlx.runs import folders, records
from mlx.tasks.results import evaluate_run, write_run_results
from mlx.training.baselines import BASELINES, run_baseline
from mlx.training.encodings import encoding_cache
from mlx.training.entries import Candidates, folder_name, named_entries
from mlx.training.fit import fit
from mlx.training.held_out_rows import validation_rows

log = logging.getLogger(__name__)

Result = dict[str, Any]  # Metrics by split, and "seconds".
_METRICS = ["macro_f1", "micro_f1", "map", "lrap", "subset_accuracy"]
_OTHER_METRICS = [
    "macro_f1_all_labels",
    "example_f1",
    "macro_auc",
    "hamming_loss",
    "ranking_loss",
    "coverage",
    "one_error",
]


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `mlx.compare` returns. A notebook displays its leaderboard.

    Attributes:
        results: Each entry's metrics for every seed, the best entry first.
        best: The folder of the best mlx model, for `mlx.load`.
        metric: What ranks the entries, on the validation rows.
    """

    results: dict[str, list[Result]]
    best: Path
    metric: str = "macro_f1"

    @property
    def leaderboard(self) -> pd.DataFrame:
        """A row for each entry, the best first, with the mean and the standard deviation of each metric."""
        columns = [(split, name) for split in self.splits for name in dict.fromkeys([self.metric, *_METRICS])]
        titles = [f"{split}_{name}{end}" for split, name in columns for end in ("", "_std")]
        rows = [[own for column in columns for own in self.spread(name, *column)] for name in self.results]
        frame = pd.DataFrame(rows, pd.Index(self.results, name="model"), titles).round(5)
        return frame.assign(seconds=[round(self.seconds(name), 2) for name in self.results])

    def __repr__(self) -> str:
        return repr(self.leaderboard)

    def _repr_html_(self) -> str:
        return self.leaderboard.to_html()

    @property
    def splits(self) -> list[str]:
        """The splits that were measured."""
        return [split for split in ("val", "test") if split in next(iter(self.results.values()))[0]]

    def spread(self, name: str, split: str, metric: str) -> tuple[float, float]:
        """Return an entry's mean and standard deviation over the seeds."""
        values = np.array([result[split][metric] for result in self.results[name]], float)
        return float(values.mean()), float(values.std(ddof=len(values) > 1))

    def seconds(self, name: str) -> float:
        """Return the mean time that one seed of an entry took."""
        return float(np.mean([result["seconds"] for result in self.results[name]]))


def compare(
    sources: Sources,
    out: str | Path | None = None,
    *,
    encoders: Candidates = (),
    heads: Candidates = ("linear",),
    losses: Candidates = (),
    baselines: Sequence[str] = (),
    seeds: int = 3,
    metric: str = "macro_f1",
    settings: Settings | None = None,
    overwrite: bool = False,
    on_data: Callable[[Splits], None] = lambda splits: None,
    on_result: Callable[[str, int, float], None] = lambda name, seed, seconds: None,
    **choices: Any,
) -> Comparison:
    """Train every entry with every seed, and write leaderboard.csv. Entries that `out` already holds are reused.

    Args:
        overwrite: Train them anew instead.
        on_data, on_result: Called once the data is read, and after each new result.
        choices: The encoders and the decision rule that all entries share; see `Architecture.choose`.
    """
    settings, known = settings or Settings(), [*_METRICS, *_OTHER_METRICS]
    require(metric in known, f"cannot rank by {metric!r}; {nearest(str(metric), known)}")
    require(seeds > 0, "seeds must be positive")
    for name in baselines:
        require(name in BASELINES, f"there is no baseline {name!r}; {nearest(name, BASELINES)}")
    folder = folders.output_folder(out)
    folders.refuse_clashes(folder, ["comparison.json", "leaderboard.csv"], overwrite, sources.protected_files())
    splits = sources.splits()
    splits = replace(splits, val=validation_rows(splits.val, splits.train, LearnedRows()))
    entries = named_entries(splits.train.inputs.kinds, encoders, heads, losses, choices)
    speeds = {own.build_encoder().trains_quickly for own in entries.values()} if encoders else set()
    if len(speeds) > 1 and not (splits.val or settings.folds):
        log.info("every entry gets one model and the same hold-out, since fine-tuning five fold models would be slow")
        settings = replace(settings, folds=1)
    on_data(splits)
    if baselines and splits.train.truth.unknown.nnz:
        log.warning("the scikit-learn baselines cannot skip unknown labels, and train on them as negatives")
    encodings: dict[Any, Any] = {}

    def seed_folder(name: str, seed: int) -> Path:
        return folder / folder_name(name) / f"seed_{seed}"

    def trained(architecture: Architecture, seed: int, place: Path) -> Result:
        fitted = fit(splits.train, splits.val, architecture, settings, seed, encodings=encodings)
        model = replace(fitted.model, reading=sources.for_model(splits))
        with folders.publishing(place, overwrite, folders.RESULTS) as draft:
            model.save(draft / "model")
            records.write(draft, fitted, splits)
            write_run_results(draft, model, evaluate_run(fitted, splits), fitted, splits)
        return json.loads((place / "metrics.json").read_bytes())

    first = next(iter(entries))
    features = cache(lambda: _features(seed_folder(first, 0), entries[first], splits, settings, encodings))

    def baseline(name: str, seed: int, place: Path) -> Result:
        run = seed_folder(first, seed)
        record = records.read(run, load(run, "cpu", entries[first].own_code))
        return run_baseline(
            name, splits, features(), record.fold_of_row, record.held_out, entries[first].decision, seed
        )

    def once(name: str, job: Callable[[int, Path], Result], seed: int) -> Result:
        path, started = seed_folder(name, seed) / "result.json", time.perf_counter()
        folders.refuse_clashes(path.parent, [path.name, "model", *folders.RESULTS, *folders.RECORDS], overwrite)
        if path.exists() and not overwrite:
            log.info(f"{folder}: holds results for {name} already, which are not trained again")
        else:
            found = {
                split: {k: None if v != v else v for k, v in own.items()}
                for split, own in job(seed, path.parent).items()
            }
            with writing(path, overwrite) as draft:
                write_json(draft, found | {"seconds": time.perf_counter() - started})
            on_result(name, seed, time.perf_counter() - started)
        return json.loads(path.read_bytes())

    jobs: dict[str, Any] = {name: partial(trained, architecture) for name, architecture in entries.items()}
    jobs |= {f"sklearn-{name}": partial(baseline, name) for name in baselines}
    with folders.exclusive(folder):
        _check_same_comparison(folder, choices, entries, settings, splits, overwrite)
        unranked = Comparison(
            {name: [once(name, job, seed) for seed in range(seeds)] for name, job in jobs.items()}, folder
        )
        sign = 1 if metric in LOWER_IS_BETTER else -1
        ranked = sorted(jobs, key=lambda name: sign * unranked.spread(name, "val", metric)[0])
        winner = next(name for name in ranked if name in entries)
        comparison = Comparison(
            {name: unranked.results[name] for name in ranked}, seed_folder(winner, 0) / "model", metric
        )
        board = comparison.leaderboard.reset_index()
        with writing(folder / "leaderboard.csv", overwrite) as draft:
            write_csv(draft, [list(board), *board.to_numpy().tolist()])
    return comparison


def _check_same_comparison(
    folder: Path,
    choices: dict[str, Any],
    entries: dict[str, Architecture],
    settings: Settings,
    splits: Splits,
    overwrite: bool,
) -> None:
    """Finished entries are reused, which is right only for the same data, settings and parts."""
    data = {name: fingerprint(dataset) for name, dataset in splits.named().items()}
    parts = {
        name: {key: [own.name, own.identity()] for key, own in entry.components.items()}
        for name, entry in entries.items()
    }
    identity = choices | {"trainer": settings.plain(), "data": data, "entries": parts}
    identity = json.loads(json.dumps(identity, default=_described))
    path = folder / "comparison.json"
    before = json.loads(path.read_bytes()) if path.exists() and not overwrite else dict(identity)
    earlier = before["entries"]  # Entries may come and go.
    before["entries"], identity["entries"] = identity["entries"] | earlier, earlier | identity["entries"]
    changed = [key for key in identity | before if before.get(key) != identity.get(key)]
    require(
        not changed,
        f"{folder}: holds a comparison with other {' and '.join(changed)}; choose another out=, or say overwrite=true",
    )
    with writing(path, overwrite) as draft:
        write_json(draft, identity)


def _described(choice: Any) -> Any:
    return (
        [choice.name, choice.plain_options()]
        if isinstance(choice, Component)
        else plain(choice)
        if callable(choice)
        else repr(choice)
    )


def _features(
    run_folder: Path, architecture: Architecture, splits: Splits, settings: Settings, encodings: dict[Any, Any]
) -> dict[str, Any]:
    """What the baselines learn from: the prepared matrix, or the encoder's output before any fine-tuning."""
    encoder = load(run_folder, "cpu", architecture.own_code).encoder
    if not encoder.trains_quickly:
        encoder = architecture.build_encoder().fit(splits.train.inputs)
    shared = encoding_cache(architecture, settings, pick_device(settings.device), encodings)
    return {split: encoder.fixed_features(dataset.inputs, shared) for split, dataset in splits.named().items()}
