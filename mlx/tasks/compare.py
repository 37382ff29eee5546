"""`mlx compare`: encoders, heads, losses, presets and baselines on the same folds, ranked on held-out rows."""

import json
import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mlx.base.components import Choice, Component, as_list, builtin_config, plain
from mlx.base.errors import nearest, require
from mlx.base.hardware import pick_device
from mlx.base.meanings import LOWER_IS_BETTER
from mlx.base.outputs import writing
from mlx.base.storage import write_csv, write_json
from mlx.datasets import Splits
from mlx.datasets.dataset import fingerprint
from mlx.datasets.sources import Sources
from mlx.display import summaries
from mlx.encoders.frozen import Store
from mlx.encoders.known_vectors import KnownVectors
from mlx.evaluation.intervals import Replicates
from mlx.model import load
from mlx.runs import folders, records
from mlx.tasks.arguments import sorted_settings, split_settings
from mlx.tasks.results import evaluate_run, write_run_results
from mlx.tasks.running import running
from mlx.training.baselines import BASELINES, run_baseline
from mlx.training.compare import METRICS, Comparison, Result
from mlx.training.entries import Candidates, folder_name, named_entries
from mlx.training.feature_jobs import encoding_cache
from mlx.training.fit import fit
from mlx.training.options import Options
from mlx.training.plan import Plan
from mlx.training.planning import make_plan
from mlx.training.profiles import with_profile
from mlx.training.rows import Rows
from mlx.training.workspace import Workspace

log = logging.getLogger(__name__)

_OTHER_METRICS = "macro_f1_all_labels example_f1 macro_auc hamming_loss ranking_loss coverage one_error".split()  # noqa: SIM905
_BASELINE = "sklearn-"


def compare(
    data: Any = None,
    *,
    val: Any = None,
    test: Any = None,
    encoders: Candidates = (),
    heads: Candidates = (),
    losses: Candidates = (),
    presets: Candidates = (),
    baselines: Sequence[str] = (),
    seeds: int = 3,
    metric: str = "macro_f1",
    encoder: Choice | None = None,
    decision: Choice | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Comparison:
    """Train several models on the same folds and rank them on validation rows, as `mlx compare` does.

    Each of `encoders`, `heads`, `losses` and `presets` is a list of what `mlx.train` takes, or a dict that names them.
    If none of them and no baseline is given, the entries are those of the command.

    Args:
        data: The training rows, in any form that `mlx.train` takes.
        val: Validation rows. By default, rows are held out of `data`.
        test: Test rows, which are measured but never rank the entries.
        encoders: Each is tried with every head.
        heads: By default, only the one that `mlx.train` would choose.
        losses: Each is tried with the first entry that takes a loss.
        presets: Whole runs to rank beside the other entries: "best", or "default" for a run without a preset.
        baselines: Any of scikit-learn's "logistic", "chains", "tree" and "extra_trees".
        seeds: How many times each entry is trained.
        metric: What ranks the entries.
        encoder: The encoder of all entries, or with `encoders` a dict of options for those that have them.
        decision: The decision rule of all entries.
        out: The folder for the runs. Entries that it holds already are not trained again.
        overwrite: Train every entry anew, in place of the results in `out`.
        progress: Print each result and the leaderboard.
        settings: As for `mlx.train`, such as `text="body"` or `epochs=5`.

    Returns:
        A `Comparison`, with the `leaderboard` as a frame and the folder of the `best` model.

    Example:
        done = mlx.compare(frame, text="body", labels="tags", heads=["linear", "cocoa"], baselines=["logistic"])
        done.leaderboard
        model = mlx.load(done.best)
    """
    given = sorted_settings(compare, split_settings(data, val, test) | settings)
    lists = {
        "encoders": encoders,
        "heads": heads,
        "losses": losses,
        "presets": presets,
        "baselines": as_list(baselines),
    }
    if not any(lists.values()):
        lists = {name: builtin_config("compare")[name] for name in lists}
    options = Options(given.encoders | {"encoder": encoder, "decision": decision}, given.trainer)
    with running(progress):
        return compare_files(Sources.of(given.data), options, lists, out, seeds, metric, overwrite, progress)


def compare_files(
    sources: Sources,
    shared: Options,
    lists: Mapping[str, Candidates],
    out: str | Path | None,
    seeds: int,
    metric: str,
    overwrite: bool,
    progress: bool = True,
) -> Comparison:
    """Train every entry with every seed, and write leaderboard.csv. Entries that `out` already holds are reused."""
    known, baselines = [*METRICS, *_OTHER_METRICS], list(lists["baselines"])
    require(metric in known, f"cannot rank by {metric!r}; {nearest(str(metric), known)}")
    require(seeds > 0, "seeds must be positive")
    for name in baselines:
        require(name in BASELINES, f"there is no baseline {name!r}; {nearest(name, BASELINES)}")
    folder = folders.output_folder(out)
    folders.refuse_clashes(folder, ["comparison.json", "leaderboard.csv"], overwrite, sources.protected_files())
    splits = sources.splits()
    rows = Rows.of(splits)
    entries, plans = _on_the_same_folds(named_entries(rows.train.inputs.kinds, shared, lists), rows)
    if progress:
        summaries.show_data(splits.named())
    if baselines and rows.train.truth.unknown.nnz:
        log.warning("the scikit-learn baselines cannot skip unknown labels, and train on them as negatives")

    runs = _Runs(folder, sources, replace(splits, val=rows.val), entries, plans, overwrite, progress)
    with folders.exclusive(folder):
        runs.check_same_comparison(shared)
        names = [*entries, *(_BASELINE + name for name in baselines)]
        unranked = Comparison({name: [runs.result(name, seed) for seed in range(seeds)] for name in names}, folder)
        sign = 1 if metric in LOWER_IS_BETTER else -1
        ranked = sorted(names, key=lambda name: sign * unranked.spread(name, "val", metric)[0])
        best = runs.folder_of(next(name for name in ranked if name in entries), 0) / "model"
        comparison = Comparison({name: unranked.results[name] for name in ranked}, best, metric)
        board = comparison.leaderboard.reset_index()
        with writing(folder / "leaderboard.csv", overwrite) as draft:
            write_csv(draft, [list(board), *board.to_numpy().tolist()])
    if progress:
        summaries.show_comparison(comparison)
    return comparison


def _on_the_same_folds(entries: dict[str, Options], rows: Rows) -> tuple[dict[str, Options], dict[str, Plan]]:
    """The entries with their plans. Without a validation file, all get the fewest folds that one of them would have."""
    plans = {name: make_plan(options, rows) for name, options in entries.items()}
    if len(counts := {plan.folds for plan in plans.values()}) > 1 and not rows.val:
        folds = f"{min(counts)} folds" if min(counts) > 1 else "one model and the same hold-out"
        log.info(f"every entry gets {folds}, since more would be slow for one of them")
        entries = {
            name: replace(entry, trainer={**entry.trainer, "folds": min(counts)}) for name, entry in entries.items()
        }
    return entries, plans


@dataclass
class _Runs:
    """The runs of one comparison. They share the outputs of frozen encoders, in `encodings`."""

    folder: Path
    sources: Sources
    splits: Splits
    entries: dict[str, Options]
    plans: dict[str, Plan]
    overwrite: bool
    progress: bool
    encodings: Store = field(default_factory=dict)

    def folder_of(self, name: str, seed: int) -> Path:
        return self.folder / folder_name(name) / f"seed_{seed}"

    def result(self, name: str, seed: int) -> Result:
        """Return an entry's metrics and seconds, which are computed unless the folder has them."""
        path, started = self.folder_of(name, seed) / "result.json", time.perf_counter()
        folders.refuse_clashes(path.parent, [path.name, "model", *folders.RESULTS, *folders.RECORDS], self.overwrite)
        if path.exists() and not self.overwrite:
            log.info(f"{self.folder}: holds results for {name} already, which are not trained again")
        else:
            found, replicates = self._trained(name, seed) if name in self.entries else self._of_baseline(name, seed)
            found["replicates"] = {metric: values.round(5).tolist() for metric, values in replicates.items()}
            with writing(path, self.overwrite) as draft:
                write_json(draft, found | {"seconds": (seconds := time.perf_counter() - started)})
            if self.progress:
                summaries.show_seconds(name, seed, seconds)
        return json.loads(path.read_bytes())

    def _trained(self, name: str, seed: int) -> tuple[Result, Replicates]:
        place, test = self.folder_of(name, seed), self.splits.test
        fitted = fit(replace(self.entries[name], seed=seed), self.splits, None, Workspace(encodings=self.encodings))
        fitted = replace(fitted, model=replace(fitted.model, reading=self.sources.for_model(self.splits)))
        fitted = with_profile(fitted, KnownVectors([]))
        with folders.publishing(place, self.overwrite, folders.RESULTS) as draft:
            fitted.model.save(draft / "model")
            records.write(draft, fitted, test)
            write_run_results(draft, fitted, evaluations := evaluate_run(fitted, test), test)
        return json.loads((place / "metrics.json").read_bytes()), evaluations["val"].outcomes.replicates

    def _of_baseline(self, name: str, seed: int) -> tuple[Result, Replicates]:
        """A baseline gets the folds, the features and the rule of the first entry."""
        first, plan = next(iter(self.plans.items()))
        run = self.folder_of(first, seed)
        record, rule = records.read(run, load(run, "cpu", plan.architecture.own_code)), plan.architecture.decision
        found, replicates = run_baseline(
            name.removeprefix(_BASELINE), self.splits, self._features, record.fold_of_row, record.held_out, rule, seed
        )
        return {
            split: {key: None if math.isnan(value) else value for key, value in figures.items()}
            for split, figures in found.items()
        }, replicates

    @cached_property
    def _features(self) -> dict[str, Any]:
        """What the baselines learn from: the prepared matrix, or the encoder's output before any fine-tuning."""
        first, plan = next(iter(self.plans.items()))
        encoder = load(self.folder_of(first, 0), "cpu", plan.architecture.own_code).encoder
        if not encoder.trains_quickly:
            encoder = plan.architecture.build_encoder().fit(self.splits.train.inputs)
        cache = encoding_cache(plan.architecture, plan.settings, pick_device(plan.settings.device), self.encodings)
        return {split: encoder.fixed_features(dataset.inputs, cache) for split, dataset in self.splits.named().items()}

    def check_same_comparison(self, shared: Options) -> None:
        """Finished entries are reused, which is right only for the same data, settings and parts."""
        parts = {
            name: {key: [part.name, part.identity()] for key, part in plan.architecture.components.items()}
            | plan.identity()
            for name, plan in self.plans.items()
        }
        data = {name: fingerprint(dataset) for name, dataset in self.splits.named().items()}
        trainer = next(iter(self.entries.values())).settings.plain()
        choices = {setting: choice for setting, choice in shared.components.items() if choice}
        identity = json.loads(
            json.dumps(choices | {"trainer": trainer, "data": data, "entries": parts}, default=_described)
        )
        path = self.folder / "comparison.json"
        before = json.loads(path.read_bytes()) if path.exists() and not self.overwrite else dict(identity)
        earlier = before["entries"]  # Entries may come and go.
        before["entries"], identity["entries"] = identity["entries"] | earlier, earlier | identity["entries"]
        changed = " and ".join(key for key in identity | before if before.get(key) != identity.get(key))
        advice = "choose another out=, or say overwrite=true"
        require(not changed, f"{self.folder}: holds a comparison with other {changed}; {advice}")
        with writing(path, self.overwrite) as draft:
            write_json(draft, identity)


def _described(choice: Any) -> Any:
    if isinstance(choice, Component):
        return [choice.name, choice.plain_options()]
    return plain(choice) if callable(choice) else repr(choice)
