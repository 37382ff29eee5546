"""The job for each encoding that members work on: the run's own encoder, or one that a preset adds."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from mlx.base.distributed import from_all, outcome_of
from mlx.base.errors import MlxError, UnreadableInput
from mlx.base.hardware import Inference, fastest_precision
from mlx.datasets import Inputs
from mlx.encoders import Encoder
from mlx.encoders.frozen import EncodingCache
from mlx.encoders.image.harmless import probe_rows
from mlx.encoders.origins import Origins
from mlx.members import Job
from mlx.members.architecture import Architecture
from mlx.members.blend import OWN, SharedEncoder
from mlx.members.listener import ENCODING
from mlx.members.settings import Settings
from mlx.training.lineup import FINE_TUNED, Lineup

log = logging.getLogger(__name__)


def encoding_cache(architecture: Architecture, settings: Settings, device: torch.device, *rest: Any) -> EncodingCache:
    """Return a cache for an architecture's frozen encoders. `rest` is the cache's `store` and `progress`."""
    precision = fastest_precision(device) if settings.precision == "auto" else settings.precision
    options: dict[str, Any] = {
        "inference": Inference(precision, settings.eval_batch_size),
        "gigabytes": settings.cache_gb,
    }
    encoders = [own for own in architecture.components.values() if own.group == "encoder"]
    recipe = [(own.name, own.identity(), own.constants) for own in encoders]
    return EncodingCache(device, recipe, getattr(architecture.head.cls, "uses_tokens", False), *rest, **options)


def preprocessing_rows(fold_of_row: np.ndarray, folds: int) -> np.ndarray:
    """Preprocessing never sees a hold-out. Fold models share one, which sees their inputs but no labels."""
    return np.arange(len(fold_of_row)) if folds > 1 else np.flatnonzero(fold_of_row < 0)


def fit_encoder(encoder: Encoder, inputs: Inputs, origins: Origins, rows: np.ndarray) -> None:
    """Fit an encoder's preprocessing on these rows."""
    with encoder.knowing(origins[rows]):
        encoder.fit(inputs if len(rows) == len(inputs) else inputs[rows])


def choose_augmentation(job: Job) -> None:
    """Let the job's encoder try its usual augmentations on some rows that are trained on."""
    if not job.encoder.augments_by_default:
        return
    rows = job.origins.one_of_each(preprocessing_rows(job.fold_of_row, job.settings.folds))
    rows = probe_rows(job.train.truth, rows)
    job.monitor.working("trying augmentations", 0, len(rows))
    job.encoder.choose_augmentation(job.train.inputs[rows], job.train.truth[rows], job.device)
    job.monitor.working("trying augmentations", len(rows), len(rows))


class EncodingJobs:
    """Builds each encoding when its first member needs it.

    Args:
        given: The user's settings, which hold for every network.
        loaded: Which of each encoding's architectures to use. It is filled in with the first that can be loaded.
    """

    def __init__(self, job: Job, given: Settings, lineup: Lineup, loaded: dict[str, int]) -> None:
        self.given, self.lineup, self.loaded = given, lineup, loaded
        self.jobs = {OWN: job}
        self.failures: dict[str, MlxError] = {}
        job.cache.with_tokens |= self._needs_tokens(OWN)

    def job(self, encoding: str) -> Job:
        if encoding in self.failures:
            raise self.failures[encoding]
        if encoding not in self.jobs:
            self.jobs[encoding] = self._new_job(encoding, *self._first_that_loads(encoding))
        return self.jobs[encoding]

    def others(self) -> dict[str, SharedEncoder]:
        return {name: SharedEncoder(own.architecture, own.encoder) for name, own in self.jobs.items() if name != OWN}

    def _needs_tokens(self, encoding: str) -> bool:
        heads = (own.head for own in self.lineup.recipes.values() if own.encoding == encoding)
        return any(getattr(head.cls, "uses_tokens", False) for head in heads if head)

    def _first_that_loads(self, encoding: str) -> SharedEncoder:
        job, candidates = self.jobs[OWN], list(enumerate(self.lineup.encodings[encoding]))
        candidates = [candidates[self.loaded[encoding]]] if encoding in self.loaded else candidates
        rows = preprocessing_rows(job.fold_of_row, job.settings.folds)
        for index, architecture in candidates:
            encoder = architecture.build_encoder()
            inputs = job.train.inputs.of_kinds(architecture.input_encoders)
            outcome = outcome_of(partial(fit_encoder, encoder, inputs, job.origins, rows))
            if not (errors := [own for own in from_all(isinstance(outcome, MlxError) and outcome) if own]):
                self.loaded[encoding] = index
                names = (own.options.get("name") for own in architecture.components.values())
                if models := " and ".join(filter(None, names)):
                    log.info(f"the {encoding} members use {models}")
                return SharedEncoder(architecture, encoder)
            if isinstance(error := errors[0], UnreadableInput):
                raise error
            if index != candidates[-1][0]:
                log.warning(f"{error}; a smaller model is tried for the {encoding} members")
        self.failures[encoding] = error
        raise error

    def _new_job(self, encoding: str, architecture: Architecture, encoder: Any) -> Job:
        job, given = self.jobs[OWN], self.given
        settings = replace(given, folds=job.settings.folds).resolved(encoder.recipe(len(job.train)), job.device)
        if encoding == FINE_TUNED and not given.epochs:
            settings = replace(settings, epochs=min(settings.epochs, self.lineup.most_epochs or settings.epochs))
        cache = encoding_cache(architecture, given, job.device, None, partial(job.monitor.working, ENCODING))
        cache.with_tokens = self._needs_tokens(encoding)
        job = replace(job, architecture=architecture, encoder=encoder, settings=settings, cache=cache, prepared=[])
        choose_augmentation(job)
        return job
