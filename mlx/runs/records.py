"""What a run keeps beside its model: which rows went where, and the held-out scores."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save_file

from mlx.base.errors import MlxError, first_line, require
from mlx.base.storage import replacing, write_json
from mlx.calibration import HeldOut, Scored
from mlx.calibration.cross_fitting import parts_of
from mlx.datasets import Dataset, Splits
from mlx.datasets.dataset import input_of, row_keys
from mlx.datasets.learned_rows import VALIDATED, LearnedRows, fold_uses
from mlx.encoders.known_vectors import FILE_NAME as POOL_VECTORS
from mlx.model import Model
from mlx.model.saving import saved_format
from mlx.training.fitted import Fitted

SCORES, SPLITS = "held_out.safetensors", "splits.json"
_SHORTLIST = "shortlist."
_MEMBER = "scores_of."
_MOST_RUNS_SEARCHED = 5


@dataclass(frozen=True)
class Record:
    """Raw held-out scores, with the id and key of each of their rows, and the fold of each training row.

    `by_member` has each member's own scores, if the model is a blend, and `parts` is as `parts_of` returns.
    """

    held_out: HeldOut
    ids: list[str | int]
    keys: list[str]
    fold_of_row: np.ndarray
    fold_of_key: dict[str, int]
    by_member: dict[str, HeldOut]
    parts: np.ndarray


def write(folder: Path, fitted: Fitted, test: Dataset | None) -> None:
    datasets = Splits(fitted.rows.train, fitted.rows.val, test).named()
    ids = {name: dataset.ids.tolist() for name, dataset in datasets.items()}
    keys = {name: row_keys(dataset) for name, dataset in datasets.items() if name != "test"}
    places = {"held_out_in_fold": fitted.fold_of_row.tolist(), "judged_in_part": fitted.parts.tolist()}
    write_json(folder / SPLITS, {"ids": ids, "keys": keys, **places})
    write_json(folder / "plan.json", fitted.plan.described())
    write_scores(folder, fitted.model, fitted.held_out, fitted.by_member)


def write_scores(folder: Path, model: Model, held_out: HeldOut, by_member: Mapping[str, HeldOut]) -> None:
    arrays = held_out.arrays()
    for name in (name for name in model.members if name in by_member and len(model.members) > 1):
        arrays[f"{_MEMBER}{name}"] = (member := by_member[name]).scores
        arrays |= {f"{_SHORTLIST}{name}": member.scored.labels} if member.scored.is_shortlist else {}
    with replacing(folder / SCORES) as draft:
        save_file({name: np.ascontiguousarray(part) for name, part in arrays.items()}, draft, {"model": model.id})


def are_of(model: Model, folder: Path | None) -> bool:
    """Whether a folder has this model's held-out scores. Before format 3 they had no id, and go by their place."""
    if not folder or not (folder / SCORES).exists():
        return False
    try:
        with safe_open(folder / SCORES, "numpy") as file:
            owner = (file.metadata() or {}).get("model")
    except SafetensorError as error:
        raise MlxError(f"{folder}: {SCORES} is damaged: {first_line(error)}") from error
    return owner == model.id if owner else model.folder is not None and saved_format(model.folder) < 3


def with_learned_rows(model: Model) -> Model:
    """Return the model knowing its rows. One before format 3 does not by itself, but its run's folder lists them."""
    if model.learned_rows or not model.support.rows or not (folder := run_folder(model)) or not are_of(model, folder):
        return model
    record = read(folder, model)
    folds = fold_uses(np.array(list(record.fold_of_key.values())), model.blend.learns_held_out_rows).tolist()
    uses = dict.fromkeys(record.keys, VALIDATED) | dict(zip(record.fold_of_key, folds, strict=True))
    by_input = {bytes.fromhex(digest[1:]): use for key, use in uses.items() if (digest := input_of(key))}
    return replace(model, learned_rows=LearnedRows.of_digests(by_input, model.folds))


def run_folder(model: Model) -> Path | None:
    """Return the folder that holds the model's own, and perhaps the records of its run."""
    return model.folder and model.folder.resolve().parent


def runs_beside(folder: Path, init: Model | None) -> list[Path]:
    """Return the folders of the runs whose vectors a new run may reuse: the init model's, and its latest neighbours."""
    files = folder.absolute().parent.glob(f"*/{POOL_VECTORS}")
    latest = sorted(files, key=lambda file: -file.stat().st_mtime)[:_MOST_RUNS_SEARCHED]
    of_init = [own] if init and (own := run_folder(init)) else []
    return [*of_init, *(file.parent for file in latest)]


def read(folder: Path, model: Model) -> Record:
    require((folder / SCORES).exists(), f"{folder}: has no {SCORES}, which a run keeps beside its model folder")
    require(are_of(model, folder), f"{folder}: its held-out scores are those of another model")
    try:
        arrays, rows = load_file(folder / SCORES), json.loads((folder / SPLITS).read_bytes())
        held_out = HeldOut.from_arrays(arrays, model.labels)
        folds = np.array(rows["held_out_in_fold"])
        fold_of_key = rows.get("inherited", {}) | dict(zip(rows["keys"]["train"], folds.tolist(), strict=True))
        ids, keys = (
            [*compress(rows[part]["train"], folds >= 0), *rows[part].get("val", [])] for part in ("ids", "keys")
        )
    except (SafetensorError, OSError, ValueError, KeyError) as error:
        raise MlxError(f"{folder}: {SCORES} or {SPLITS} is damaged: {first_line(error)}") from error
    require(len(held_out.scores), f"{folder}: its run had no labelled rows; give some as data.val= or data.input=")
    by_member = {
        name: HeldOut(Scored(scores, held_out.scored.sets, arrays.get(f"{_SHORTLIST}{name}")), held_out.labels)
        for key, scores in arrays.items()
        if (name := key.removeprefix(_MEMBER)) != key
    }
    parts = (
        np.array(rows["judged_in_part"]) if "judged_in_part" in rows else parts_of(held_out, folds, keeps_folds=True)
    )
    return Record(held_out, ids, keys, folds, fold_of_key, by_member, parts)
