"""What a run keeps beside its model: which rows went where, and the held-out scores."""

import json
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from scipy import sparse

from mlx.calibration import HeldOut, Scored
from mlx.datasets import Labels, Splits
from mlx.datasets.dataset import row_keys
from mlx.errors import MlxError, first_line, require
from mlx.storage import replacing, write_json

if TYPE_CHECKING:
    from mlx.training.fit import Fitted

SCORES, SPLITS = "held_out.safetensors", "splits.json"


@dataclass(frozen=True)
class Record:
    """Raw held-out scores, with the id and key of each of their rows, and the fold of each training row.

    `fold_of_key` also has the training rows of the models that this one started from.
    """

    held_out: HeldOut
    ids: list[str | int]
    keys: list[str]
    fold_of_row: np.ndarray
    fold_of_key: dict[str, int]


def write(folder: Path, fitted: "Fitted", splits: Splits, inherited: dict[str, int] | None = None) -> None:
    ids = {name: dataset.ids.tolist() for name, dataset in splits.named().items()}
    keys = {name: row_keys(dataset) for name, dataset in splits.named().items() if name != "test"}
    folds = {"held_out_in_fold": fitted.fold_of_row.tolist(), "inherited": inherited or {}}
    write_json(folder / SPLITS, {"ids": ids, "keys": keys, **folds})
    matrix = fitted.held_out.labels.matrix
    arrays = {f"scored.{name}": part for name, part in vars(fitted.held_out.scored).items() if part is not None}
    arrays |= {f"labels.{name}": getattr(matrix, name) for name in ("data", "indices", "indptr")}
    with replacing(folder / SCORES) as draft:
        save_file({name: np.ascontiguousarray(part) for name, part in arrays.items()}, draft)


def read(folder: Path, names: list[str]) -> Record:
    require((folder / SCORES).exists(), f"{folder}: has no {SCORES}, which a run keeps beside its model folder")
    try:
        arrays, rows = load_file(folder / SCORES), json.loads((folder / SPLITS).read_bytes())
        scored = Scored(**{key.partition(".")[2]: part for key, part in arrays.items() if key.startswith("scored.")})
        cells = tuple(arrays[f"labels.{name}"] for name in ("data", "indices", "indptr"))
        labels = Labels(names, sparse.csr_array(cells, shape=(len(scored), len(names))))
        folds = np.array(rows["held_out_in_fold"])
        fold_of_key = rows["inherited"] | dict(zip(rows["keys"]["train"], folds.tolist(), strict=True))
        ids, keys = (
            [*compress(rows[part]["train"], folds >= 0), *rows[part].get("val", [])] for part in ("ids", "keys")
        )
    except (SafetensorError, OSError, ValueError, KeyError) as error:
        raise MlxError(f"{folder}: {SCORES} or {SPLITS} is damaged: {first_line(error)}") from error
    return Record(HeldOut(scored, labels), ids, keys, folds, fold_of_key)
