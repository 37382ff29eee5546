"""How much each of several inputs matters to a model."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from mlx.calibration import HeldOut, Scored
from mlx.encoders.base import Bundle
from mlx.members import Blend, Job, torchrun
from mlx.members.budget import Deadline, OutOfTime
from mlx.members.features import MAIN

log = logging.getLogger(__name__)

_MOST_ROWS = 5_000


def input_importance(jobs: Mapping[str, Job], blend: Blend) -> dict[str, float]:
    """Return how far the held-out mAP falls when each input is shuffled among the rows; nothing for a single input.

    This is the permutation importance of Breiman, "Random Forests" (2001). Each row is scored by the fold model that
    did not train on it. Two inputs that say the same thing cover for each other, so both can look unimportant.

    Args:
        jobs: The job of each name of features.
    """
    job, names = jobs[MAIN], list(jobs[MAIN].encoder.input_encoders())
    if not names or any(member.own_encoder() for member in blend.members.values()):  # It would not see the shuffle.
        return {}
    used = {recipe.features: jobs[recipe.features] for recipe in blend.recipes.values()}
    try:
        return _measured(job, used, blend, names)
    except OutOfTime:
        log.info("how much each input matters is not measured, since trainer.minutes leaves no time for it")
        return {}


def _measured(job: Job, used: dict[str, Job], blend: Blend, names: list[str]) -> dict[str, float]:
    if (budget := job.allowance.budget).seconds_left() <= 0:
        raise OutOfTime
    labels, deadline = (job.val or job.train).truth, Deadline(budget, 0)
    random = np.random.default_rng(job.seed)
    everything = {None: np.arange(len(labels))}  # The validation file is new to all the fold models.
    own_rows = {fold: np.flatnonzero(job.fold_of_row == fold) for fold in range(job.settings.folds)}
    held_out: dict[Any, np.ndarray] = everything if job.val else own_rows
    by_fold = {fold: random.permutation(rows)[: _MOST_ROWS // len(held_out)] for fold, rows in held_out.items()}
    donors = np.arange(len(labels))
    for rows in by_fold.values():
        donors[rows] = np.roll(rows, 1)

    has_own_front = any(getattr(member, "has_own_front", False) for member in blend.members.values())

    def mean_average_precision(shuffled: str | None) -> float:
        parts = {}
        for encoding, of_features in used.items():
            inputs: Any = of_features.folds.val_inputs or of_features.folds.inputs
            if has_own_front and of_features.encoder.has_front:  # The cache has the pretrained front's output.
                inputs = of_features.encoder.prepare((job.val or job.train).inputs)
            prefix = of_features.encoder.input_prefixes().get(shuffled or "")
            parts[encoding and f"{encoding}/"] = inputs.shuffled(prefix, donors) if prefix else inputs
        prepared = Bundle(parts)
        scored = [torchrun.score_together(blend, prepared, rows, fold, False) for fold, rows in by_fold.items()]
        found = HeldOut(Scored.joined(scored), labels[np.concatenate(list(by_fold.values()))])
        return float(np.nan_to_num(found.validation_metrics()[0]["map"]))

    precisions = []
    for done, name in enumerate([None, *names]):
        for listener in [job.listener, deadline] if budget.minutes else [job.listener]:
            listener.working("measuring each input", done, len(names) + 1)
        precisions.append(mean_average_precision(name))
    return {name: precisions[0] - precision for name, precision in zip(names, precisions[1:], strict=True)}
