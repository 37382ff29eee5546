"""`mlx audit`: a sheet of the labels that are likeliest to be wrong."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mlx.base.components import Trust
from mlx.base.errors import listing, require
from mlx.base.outputs import output_file, writing
from mlx.base.ownership import stored_config
from mlx.base.storage import write_csv
from mlx.calibration import HeldOut
from mlx.datasets import Dataset, Labels
from mlx.datasets.answers import applied, match_answers, read_answers
from mlx.datasets.dataset import input_of, row_keys
from mlx.datasets.modalities import modality
from mlx.datasets.modalities.base import shortened
from mlx.datasets.parsing.table import cell_text
from mlx.datasets.sources import Sources, named_files, plain_settings
from mlx.evaluation import score
from mlx.labelling.suspects import suspects
from mlx.model import Model
from mlx.model.saving import is_model_folder
from mlx.runs import records
from mlx.runs.run import Run
from mlx.tasks.arguments import opened, sorted_settings
from mlx.tasks.running import running
from mlx.training.fit import fit
from mlx.training.held_out_rows import unlearned_rows
from mlx.training.options import Options

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Audited:
    """Raw scores of rows that `model` was not trained on; `datasets` may hold those rows' inputs."""

    model: Model
    scores: HeldOut
    ids: list[str | int]
    keys: list[str]
    datasets: list[Dataset] = field(default_factory=list)


class Doubt(NamedTuple):
    """One line of the sheet. `answer` is left for a person to fill in."""

    id: str | int
    label: str
    given: str
    doubt: float
    answer: str
    input: str
    key: str


def audit(
    model: Any,
    data: Any = None,
    *,
    top: int = 1000,
    out: str | Path | None = None,
    overwrite: bool = False,
    seed: int = 0,
    trust: Trust = (),
    **settings: Any,
) -> pd.DataFrame:
    """List the labels that are likeliest to be wrong, as `mlx audit` does. No row is judged by a model that saw it.

    Args:
        model: A `Model`, a `Run`, or the folder of either. Labelled rows may take its place, and then five fold
            models are trained on them.
        data: The model's own training rows, which are judged by their held-out scores, or labelled rows that it has
            never seen. Without them, the run's held-out rows are listed without their inputs.
        top: The most cells to list.
        out: A CSV file to write as well, for a person to fill in and for `answers=` to read.
        overwrite: Replace `out`, even if someone has changed it.
        seed: Of the fold models, where no model is given.
        trust: Your own classes that a saved model uses; see `mlx.load`.
        settings: Any `data.*` setting by its last name. Where no model is given, also any `trainer.*` setting.

    Returns:
        A frame with the most doubtful cell first: the row's `id`, the `label`, what was `given`, the `doubt` from 0
        to 1, and the row's `input`. For a frame without a column of ids, `id` holds its index, or if that repeats,
        the row's position.

    Example:
        doubts = mlx.audit(run, frame, top=50)
        frame.loc[doubts["id"]]
    """
    rows = model if data is None else data
    files = named_files(plain_settings({"input": rows if isinstance(rows, str | Path) else None} | settings))
    sheet = output_file(out, files, (".csv",), overwrite) if out else None
    if data is None and not (isinstance(model, Model | Run) or is_model_folder(model)):
        reading, trainer, choices = sorted_settings(audit, {"train": model} | settings)
        require(not choices, f"mlx.audit chooses its own encoders; to use {listing(choices)}, audit a run that has it")
        with running(progress=False):
            audited = cross_fitted(Sources.of(reading), seed, trainer)
    else:
        model, sources = opened(audit, model, trust, {"input": data} | settings)
        require(model.folder or data is not None, "this model has no run with held-out scores; give it labelled rows")
        if data is not None and _is_the_runs_data(model, sources):
            sources = replace(sources, paths=sources.paths | {"train": sources.paths["input"], "input": None})
        audited = scored_by(model, sources)
    lines, _ = doubts(audited, sheet, top, overwrite)
    frame = pd.DataFrame(lines, columns=Doubt._fields).drop(columns=["answer", "key"])
    if isinstance(rows, pd.DataFrame):  # Ids are stored as text, but dates and tuples should come back as they were.
        index = {cell_text(name): name for name in rows.index if not isinstance(name, str | int)}
        frame["id"] = [index.get(name, name) for name in frame["id"]]
    return frame


def doubts(audited: Audited, out: Path | None, top: int = 1000, overwrite: bool = False) -> tuple[list[Doubt], int]:
    """Return the `top` most doubtful cells and the number of doubtful cells in all. `out` is a CSV file for them."""
    require(top > 0, "top must be positive")
    found, names = suspects(audited.model.calibration.applied(audited.scores)), audited.model.labels
    inputs = {key: (dataset.inputs, row) for dataset in audited.datasets for row, key in enumerate(row_keys(dataset))}
    lines = []
    for row, label, given, doubt in zip(*(part[:top] for part in found), strict=True):
        key = audited.keys[row]
        shown = shortened(inputs[key][0].excerpt(inputs[key][1]), 2000) if inputs else ""
        lines.append(Doubt(audited.ids[row], names[label], "yes" if given else "no", round(doubt, 6), "", shown, key))
    if out:
        with writing(out, overwrite) as draft:
            write_csv(draft, [Doubt._fields, *lines])
    return lines, len(found.rows)


def _of_rows(model: Model, scores: HeldOut, datasets: list[Dataset]) -> Audited:
    ids = [name for dataset in datasets for name in dataset.ids.tolist()]
    return Audited(model, scores, ids, [key for dataset in datasets for key in row_keys(dataset)], datasets)


def cross_fitted(sources: Sources, seed: int, trainer: dict[str, Any]) -> Audited:
    """Score a labelled file with five new fold models."""
    require(sources.paths["train"], "name a run with model=, or a labelled file with data.train=")
    splits = sources.splits(seed)
    log.info(f"training five fold models on {len(splits.train):,} rows")
    encoders = {kind.encoder_setting: kind.cross_fit_options for kind in map(modality, splits.train.inputs.kinds)}
    fitted = fit(Options(encoders, {"folds": 5} | trainer, seed=seed), splits)
    held_out = splits.train[np.flatnonzero(fitted.fold_of_row >= 0)]
    return _of_rows(fitted.model, fitted.held_out, [held_out, *([fitted.rows.val] if fitted.rows.val else [])])


def scored_by(model: Model, sources: Sources) -> Audited:
    """Take the held-out scores of the model's run, or score the unseen rows of the "input" file."""
    run_folder = records.run_folder(model)
    audited = _scored_rows(model, sources, run_folder)
    answers = match_answers(read_answers(sources.answers or _runs_answers(run_folder), model.labels), audited.keys)
    if not answers:
        return audited
    # What a person has answered is not asked again.
    settled = [replace(answer, values=np.full(len(answer.labels), np.nan)) for answer in answers]
    return replace(
        audited, scores=HeldOut(audited.scores.scored, applied(audited.scores.labels, audited.keys, settled))
    )


def _is_the_runs_data(model: Model, sources: Sources) -> bool:
    """Whether most rows of the "input" file are ones that the model's run trained or validated on."""
    if not (run_folder := records.run_folder(model)) or not records.are_of(model, run_folder):
        return False
    record = records.read(run_folder, model)
    known = set(map(input_of, [*record.keys, *record.fold_of_key]))
    return (
        np.mean([input_of(key) in known for key in row_keys(sources.read("input", "test", model.schema))]).item() > 0.5
    )


def _runs_answers(run_folder: Path | None) -> list[str]:
    paths = run_folder and stored_config(run_folder).get("data", {}).get("answers")
    return [path for path in paths or [] if Path(path).is_file()]


def _scored_rows(model: Model, sources: Sources, run_folder: Path | None) -> Audited:
    if not run_folder or sources.paths["input"] or (not sources.is_benchmark and sources.paths["test"]):
        dataset = sources.read("input" if sources.paths["input"] else "test", "test", model.schema)
        purpose = "audit; give the run's own file as data.train="
        dataset = unlearned_rows(dataset, records.with_learned_rows(model).learned_rows, purpose)
        return _of_rows(model, score(model, dataset), [dataset])
    record = records.read(run_folder, model)
    if left_out := int((record.fold_of_row < 0).sum()):
        advice = "they are unlabelled, or init= had learned them" if model.folds > 1 else "trainer.folds=5 covers all"
        log.warning(f"{left_out:,} training rows were never held out, so they are not audited; {advice}")
    roles = [role for role in ("train", "val") if sources.paths[role]]
    if not roles:
        log.info("add the run's data.train= to see each row's input beside its id")
        return Audited(model, record.held_out, record.ids, record.keys)

    # The files' labels count, not the stored ones, so that what was corrected since is not listed again.
    datasets = [sources.read(role, role, model.schema) for role in roles]
    place_of, parts, places = {key: place for place, key in enumerate(record.keys)}, [], []
    # A row may have a new id or place, but a copy of a held-out input may be one that was trained on.
    learned = {input_of(key) for key, fold in record.fold_of_key.items() if fold < 0} | {None}
    by_input = {input_of(key): place for key, place in place_of.items() if input_of(key) not in learned}
    for dataset in datasets:
        found = np.array([place_of.get(key, by_input.get(input_of(key), -1)) for key in row_keys(dataset)])
        require(
            (found >= 0).any(), f"{dataset.source}: has no row that this run held out; for new rows, say data.input="
        )
        if surplus := int((found < 0).sum()) - left_out * (dataset is datasets[0] and roles[0] == "train"):
            log.warning(
                f"{dataset.source}: differs from the run's file by {abs(surplus):,} rows, which are not audited"
            )
        parts.append(dataset[np.flatnonzero(found >= 0)])
        places.append(found[found >= 0])
    labels = Labels.joined([part.truth for part in parts])
    return _of_rows(model, HeldOut(record.held_out.scored[np.concatenate(places)], labels), parts)
