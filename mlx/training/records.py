"""What a run keeps beside its model: which rows went where, and the held-out scores."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from mlx.calibration import HeldOut, Scored
from mlx.datasets import Splits
from mlx.datasets.dataset import row_keys
from mlx.errors import MlxError, first_line, require
from mlx.storage import replacing, write_json

if TYPE_CHECKING:
    from mlx.training.fit import Fitted

SCORES, SPLITS = "held_out.safetensors", "splits.json"
_SHORTLIST = "shortlist."
_MEMBER = "scores_of."


@dataclass(frozen=True)
class Record:
    """Raw held-out scores, with the id and key of each of their rows, and the fold of each training row.

    `fold_of_key` also has the training rows of the models that this one started from. `by_member` has each
    member's own scores, if the model is a blend.
    """

    held_out: HeldOut
    ids: list[str | int]
    keys: list[str]
    fold_of_row: np.ndarray
    fold_of_key: dict[str, int]
    by_member: dict[str, HeldOut] = field(default_factory=dict)


def write(folder: Path, fitted: "Fitted", splits: Splits, inherited: dict[str, int] | None = None) -> None:
    ids = {name: dataset.ids.tolist() for name, dataset in splits.named().items()}
    keys = {name: row_keys(dataset) for name, dataset in splits.named().items() if name != "test"}
    folds = {"held_out_in_fold": fitted.fold_of_row.tolist(), "inherited": inherited or {}}
    write_json(folder / SPLITS, {"ids": ids, "keys": keys, **folds})
    write_scores(folder, fitted.held_out, {name: fitted.by_member[name] for name in fitted.model.members})


def write_scores(folder: Path, held_out: HeldOut, by_member: Mapping[str, HeldOut]) -> None:
    arrays = held_out.arrays()
    for name, own in by_member.items() if len(by_member) > 1 else ():
        arrays[f"{_MEMBER}{name}"] = own.scores
        arrays |= {f"{_SHORTLIST}{name}": own.scored.labels} if own.scored.is_shortlist else {}
    with replacing(folder / SCORES) as draft:
        save_file({name: np.ascontiguousarray(part) for name, part in arrays.items()}, draft)


def read(folder: Path, names: list[str]) -> Record:
    require((folder / SCORES).exists(), f"{folder}: has no {SCORES}, which a run keeps beside its model folder")
    try:
        arrays, rows = load_file(folder / SCORES), json.loads((folder / SPLITS).read_bytes())
        held_out = HeldOut.from_arrays(arrays, names)
        folds = np.array(rows["held_out_in_fold"])
        fold_of_key = rows["inherited"] | dict(zip(rows["keys"]["train"], folds.tolist(), strict=True))
        ids, keys = (
            [*compress(rows[part]["train"], folds >= 0), *rows[part].get("val", [])] for part in ("ids", "keys")
        )
    except (SafetensorError, OSError, ValueError, KeyError) as error:
        raise MlxError(f"{folder}: {SCORES} or {SPLITS} is damaged: {first_line(error)}") from error
    by_member = {
        name: HeldOut(Scored(scores, held_out.scored.sets, arrays.get(f"{_SHORTLIST}{name}")), held_out.labels)
        for key, scores in arrays.items()
        if (name := key.removeprefix(_MEMBER)) != key
    }
    return Record(held_out, ids, keys, folds, fold_of_key, by_member)
