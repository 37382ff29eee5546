"""Naming the settings that a run was given, but that the others leave without an effect."""

import logging
from collections.abc import Collection
from dataclasses import fields
from typing import TYPE_CHECKING

import torch

from mlx.base.member_names import FINE_TUNED, FROZEN
from mlx.base.settings import SCHEDULES, Settings
from mlx.datasets.modalities import modality
from mlx.encoders import Encoder
from mlx.encoders.image.pixels import ImageEncoder
from mlx.members import Job
from mlx.members.features import MAIN
from mlx.training.plan import Plan
from mlx.training.presets import INHERITED_OPTIONS

if TYPE_CHECKING:
    from mlx.heads import Head

log = logging.getLogger(__name__)

_OF_ALL_MEMBERS = {"folds", "val_size", "precision", "device", "eval_batch_size", "minutes", "shortlist"}
_OF_NETWORKS = [f"trainer.{item.name}" for item in fields(Settings) if item.name not in _OF_ALL_MEMBERS]
_OF_LAYERS = ["encoder.dropout", "encoder.input_dropout", "encoder.hidden", "encoder.linear"]
_OF_ADDED_LABELS = {"trainer.folds", "trainer.val_size", "trainer.device", "trainer.eval_batch_size", "decision"}


def is_for_networks(key: str) -> bool:
    """Whether a setting makes sense only in a run that trains a network."""
    return key in _OF_NETWORKS or key.partition(".")[0] in ("head", "loss", "callbacks")


def warn_of_idle_settings(explicit_keys: Collection[str], plan: Plan, job: Job) -> None:
    """`job` is that of the main features."""
    idle = _of_components(job) | _of_trainer(plan, job) | _of_members(explicit_keys, plan)
    for key in sorted(idle.keys() & explicit_keys):
        log.warning(f"{key} has no effect, since {idle[key]}")


def warn_of_settings_for_fine_tuning(explicit_keys: Collection[str]) -> None:
    """For a run that only adds labels to the init model."""
    for key in sorted(key for key in explicit_keys if asks_for_fine_tuning([key])):
        log.warning(f"{key} has no effect, since the init model stays as it is; keep_labels=false fine-tunes it")


def asks_for_fine_tuning(explicit_keys: Collection[str]) -> bool:
    return any(not _OF_ADDED_LABELS & {key, key.partition(".")[0]} for key in explicit_keys)


def _input_encoders(job: Job) -> list[Encoder]:
    return list(job.encoder.input_encoders().values()) or [job.encoder.unwrapped]


def _of_components(job: Job) -> dict[str, str]:
    parts: dict[str, Encoder | Head] = {"encoder": job.encoder}
    if len(encoders := _input_encoders(job)) > 1:
        parts |= {modality(encoder.kind).encoder_setting: encoder for encoder in encoders}
    with torch.device("meta"):
        parts["head"] = job.architecture.build_head(job.encoder.width, len(job.train.truth.names))
    return {
        f"{setting}.{option}": reason
        for setting, part in parts.items()
        for option, reason in part.idle_options().items()
        if option != "skip_path" or not job.encoder.skip_path_cost  # Beside a sparse input, a dense one joins in.
    }


def _of_trainer(plan: Plan, job: Job) -> dict[str, str]:
    encoders = _input_encoders(job)
    idle: dict[str, str] = {}
    if FINE_TUNED not in plan.features:
        if not any(list(encoder.trainable().parameters()) for encoder in encoders):
            idle |= dict.fromkeys(["encoder_lr", "head_first", "layer_decay"], "the encoder has no weights to train")
        if not any(
            encoder.has_front or (isinstance(encoder, ImageEncoder) and not encoder.frozen) for encoder in encoders
        ):
            idle["cache_gb"] = "no image is decoded twice, and no encoder has a frozen front"
        if all(encoder.frozen for encoder in encoders):
            idle["compile"] = "a frozen encoder does not run in training"
    if job.settings.schedule not in SCHEDULES:
        idle["warmup"] = "trainer.schedule is a function, which sets every step's rate"
    if plan.folds > 1:
        idle["val_size"] = "every row is held out in one of the folds; trainer.folds=1 uses it"
    elif job.val is not None:
        idle["val_size"] = "the held-out rows are data.val"
    return {f"trainer.{name}": reason for name, reason in idle.items()}


def _of_members(explicit_keys: Collection[str], plan: Plan) -> dict[str, str]:
    recipes = plan.members.values()
    idle: dict[str, str] = {}
    if not any(recipe.is_network for recipe in recipes):
        idle |= dict.fromkeys([*_OF_NETWORKS, *_OF_LAYERS, "callbacks"], "none of the members is a network")
    if not plan.main_network:
        idle |= dict.fromkeys(["head", "loss"], "the neural member is not among the members")
    if not plan.fallback and all(recipe.features != MAIN for recipe in recipes):
        of_encoders = (key for key in explicit_keys if "encoder" in key.partition(".")[0])
        unused = [key for key in of_encoders if key.rpartition(".")[2] not in INHERITED_OPTIONS]
        idle |= dict.fromkeys(unused, "none of the members works on the run's own encoder")
    if not plan.features.keys() & {FROZEN, FINE_TUNED}:
        idle |= dict.fromkeys(["preset.text_model", "preset.image_model"], "no member uses a pretrained model")
    return idle
