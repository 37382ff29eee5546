"""Filling in the unknown labels of partly labelled rows."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from mlx.base.errors import listing, require
from mlx.base.outputs import ROW_FORMATS, is_csv, output_file, write_jsonl, writing
from mlx.base.storage import write_csv
from mlx.calibration import Scored
from mlx.datasets import Dataset
from mlx.datasets.labels.hierarchy import conformed_labels
from mlx.datasets.sources import Sources
from mlx.encoders.base import on_device
from mlx.losses import Targets
from mlx.model import Model
from mlx.model.prediction import require_finite

log = logging.getLogger(__name__)


class Completed(NamedTuple):
    """Both [labels]. Known cells stand as they were in `values`; `probabilities` is NaN for them."""

    values: np.ndarray
    probabilities: np.ndarray


def complete(model: Model, dataset: Dataset) -> Iterator[Completed]:
    """Yield each row with its unknown cells decided by the model's rule. Some heads also use the known cells."""
    blend = model.blend.eval()
    require(
        not model.shortlists, "the model scores only a shortlist, and cannot complete labels; see trainer.shortlist"
    )
    for rows in model.row_chunks(len(dataset)):
        prepared, labels = blend.prepare(model.checked_inputs(dataset.inputs[rows])), dataset.truth[rows]
        truth, everything = labels.dense(), np.arange(len(labels))
        sets = blend.score_rows(prepared, everything, decode=True).sets if model.rule.needs_sets else None
        scores = np.empty_like(truth)
        for own in blend.scoring_batches(prepared, everything):
            batch, targets = on_device(prepared.batch(own), blend.device), Targets.of(labels, own, blend.device)
            with torch.no_grad():
                scores[own] = blend.complete(batch, targets).cpu().numpy()
        require_finite(scores, rows.start)
        prediction, unknown = model.decide(Scored(scores, sets)), np.isnan(truth)
        filled = np.where(unknown, prediction.chosen, truth), np.where(unknown, prediction.probabilities, np.nan)
        yield from map(Completed, *filled)


def complete_file(model: Model, sources: Sources, out: str | Path, overwrite: bool = False) -> tuple[int, int]:
    """Complete the "input" file into a .jsonl or .csv file. Return the numbers of cells filled in, and of rows."""
    out = output_file(out, sources.protected_files(), ROW_FORMATS, overwrite)
    given = sources.read("input", "partial", model.schema)
    dataset = replace(given, labels=conformed_labels(given.truth, model.label_space, given.source))
    known, others = model.labels, model.label_space.strangers(given.truth.names)
    names = np.array([*model.labels, *others], object)
    if others:
        log.warning(f"{given.source}: the model does not know these labels, which stay as they are: {listing(others)}")
    unknown = dataset.truth.unknown.nnz
    if not unknown:
        log.warning(f"{dataset.source}: has no unknown label; mark one with a blank or ? in a label's own column")
    if not any(member.uses_known_labels for member in model.blend.members.values()):
        log.info(
            f"head={model.architecture.head.name} goes by each row's input alone; glocal also uses its known labels"
        )

    def line(identifier: Any, row: Completed) -> dict[str, Any]:
        scores = np.where(np.isnan(row.probabilities), row.values[: len(known)], row.probabilities).tolist()
        return {
            "id": identifier,
            "labels": names[row.values > 0].tolist(),
            "scores": dict(zip(model.labels, scores, strict=True)),
            "filled": model.names(~np.isnan(row.probabilities)),
        }

    whole = zip(complete(model, dataset), given.truth.aligned(others).dense(), strict=True)
    rows = zip(
        dataset.ids.tolist(), (row._replace(values=np.append(row.values, kept)) for row, kept in whole), strict=True
    )
    with writing(out, overwrite) as draft:
        if is_csv(out):
            cells = ([identifier, *(f"{value:g}" for value in row.values)] for identifier, row in rows)
            write_csv(draft, [["id", *names], *cells])
        else:
            write_jsonl(draft, (line(*row) for row in rows))
    return unknown, len(dataset)
