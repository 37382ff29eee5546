"""Filling in the unknown labels of partly labelled rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from mlx.calibration import Scored
from mlx.datasets import Dataset
from mlx.errors import require
from mlx.losses import Targets
from mlx.model import Model
from mlx.network import on_device


class Completed(NamedTuple):
    """Both [labels]. Known cells stand as they were in `values`; `probabilities` is NaN for them."""

    values: np.ndarray
    probabilities: np.ndarray


def complete(model: Model, dataset: Dataset) -> Iterator[Completed]:
    """Each row with its unknown cells decided by the model's rule. A head that can also uses the known ones."""
    network = model.network.eval()
    require(not network.shortlists, f"labels cannot be completed for a model of {len(model.labels):,} labels")
    for rows in model.row_chunks(len(dataset)):
        prepared, labels = model.encoder.prepare(dataset.inputs[rows]), dataset.truth[rows]
        truth, everything = labels.dense(), np.arange(len(labels))
        sets = network.score_rows(prepared, everything, decode=True).sets if model.rule.needs_sets else None
        scores = np.empty_like(truth)
        for own in network.scoring_batches(prepared, everything):
            targets = Targets.of(labels, own, network.device)
            with torch.no_grad():
                batch = on_device(prepared.batch(own), network.device)
                by_fold = [head.complete(encoding, targets) for head, encoding in network.encodings(batch)]
            scores[own] = network.combined(by_fold, batch).cpu().numpy()
        prediction, unknown = model.decide(Scored(scores, sets)), np.isnan(truth)
        filled = np.where(unknown, prediction.chosen, truth), np.where(unknown, prediction.probabilities, np.nan)
        yield from map(Completed, *filled)
