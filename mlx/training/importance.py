"""How much each of several inputs matters to a model."""

from typing import Any

import numpy as np

from mlx.calibration import HeldOut, Scored
from mlx.encoders.base import Bundle
from mlx.encoders.fusion import FusedInputs
from mlx.members import Blend, Job, cluster

_MOST_ROWS = 5_000


def input_importance(job: Job, blend: Blend) -> dict[str, float]:
    """Return how far the held-out mAP falls when each input is shuffled among the rows; nothing for a single input.

    This is the permutation importance of Breiman, "Random Forests" (2001). Each row is scored by the fold model that
    did not train on it. Two inputs that say the same thing cover for each other, so both can look unimportant.
    """
    names, folds = list(job.encoder.input_encoders()), job.folds
    if not names or len(blend.encoders()) > 1:  # A member's own encoder would see the inputs unshuffled.
        return {}
    inputs, labels = (folds.val_inputs, folds.val_labels) if folds.val_inputs else (folds.inputs, folds.labels)
    assert isinstance(inputs, FusedInputs) and labels is not None
    random = np.random.default_rng(job.seed)
    everything = {None: np.arange(len(labels))}  # The validation file is new to all the fold models.
    own_rows = {fold: np.flatnonzero(folds.fold_of_row == fold) for fold in range(folds.count)}
    held_out: dict[Any, np.ndarray] = everything if folds.val_inputs else own_rows
    by_fold = {fold: random.permutation(rows)[: _MOST_ROWS // len(held_out)] for fold, rows in held_out.items()}
    donors = np.arange(len(labels))
    for rows in by_fold.values():
        donors[rows] = np.roll(rows, 1)

    def mean_average_precision(prepared: Bundle) -> float:
        scored = [cluster.score_together(blend, prepared, rows, fold, False) for fold, rows in by_fold.items()]
        found = HeldOut(Scored.joined(scored), labels[np.concatenate(list(by_fold.values()))])
        return float(np.nan_to_num(found.validation_metrics()[0]["map"]))

    whole, importance = mean_average_precision(inputs), {}
    for index, name in enumerate(names):
        job.monitor.working("measuring each input", index + 1, len(names))
        importance[name] = whole - mean_average_precision(inputs.shuffled(index, donors))
    return importance
