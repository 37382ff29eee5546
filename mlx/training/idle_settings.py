"""Naming the settings that a run was given, but that the others leave without an effect."""

import logging
from collections.abc import Collection
from dataclasses import fields
from typing import Any

import torch

from mlx.base.components import Component
from mlx.datasets.modalities import modality
from mlx.encoders.image.pixels import ImageEncoder
from mlx.members import Job
from mlx.members.blend import OWN
from mlx.members.optimisers import SCHEDULES
from mlx.members.settings import Settings
from mlx.training.lineup import FINE_TUNED, FROZEN, Lineup
from mlx.training.presets import INHERITED_OPTIONS

log = logging.getLogger(__name__)

_OF_ALL_MEMBERS = {"folds", "val_size", "precision", "device", "eval_batch_size", "minutes", "shortlist"}
_OF_LAYERS = ["callbacks", "encoder.dropout", "encoder.input_dropout", "encoder.hidden", "encoder.linear"]
OF_NETWORKS = [own.name for own in fields(Settings) if own.name not in _OF_ALL_MEMBERS]


def warn_of_idle_settings(job: Job, given: Settings, typed: Collection[str], lineup: Lineup) -> None:
    """A setting counts as given if it is among the `typed` ones, or differs from its default."""
    components = job.architecture.components
    encoders: list[Any] = list(job.encoder.input_encoders().values()) or [job.encoder.unwrapped]
    built: dict[str, Any] = {modality(own.kind).encoder_setting: own for own in encoders if len(encoders) > 1}
    built["encoder"] = job.encoder
    with torch.device("meta"):
        built["head"] = job.architecture.build_head(job.encoder.width, len(job.train.truth.names))
    idle: dict[str, tuple[bool, str]] = {}
    for setting, component in components.items():
        defaults = Component.of(component.group, component.cls).plain_options()
        for option, reason in (built[setting].idle_options() if setting in built else {}).items():
            is_changed = option in defaults and component.plain_options()[option] != defaults[option]
            if option != "skip_path" or not job.encoder.skip_path_cost:  # Beside a sparse input, a dense one joins in.
                idle[f"{setting}.{option}"] = is_changed, reason
    trainer: dict[str, str] = {}
    if not any(list(own.trainable().parameters()) for own in encoders):
        trainer |= dict.fromkeys(["encoder_lr", "head_first", "layer_decay"], "the encoder has no weights to train")
    if not any(isinstance(own, ImageEncoder) and not own.frozen for own in encoders):
        trainer["cache_gb"] = "no image is decoded twice"
    if all(own.frozen for own in encoders):
        trainer["compile"] = "a frozen encoder does not run in training"
    if FINE_TUNED in lineup.encodings:
        trainer = {}
    if not any(own.is_network for own in lineup.recipes.values()):
        trainer = dict.fromkeys(OF_NETWORKS, reason := "none of the members is a network")
        idle |= dict.fromkeys(_OF_LAYERS, (False, reason))
    if job.settings.schedule not in SCHEDULES:
        trainer["warmup"] = "trainer.schedule is a function, which sets every step's rate"
    if job.val is not None or job.settings.folds > 1:
        trainer["val_size"] = (
            "the held-out rows are data.val"
            if job.settings.folds == 1
            else "every row is held out in one of the folds; trainer.folds=1 uses it"
        )
    idle |= {f"trainer.{name}": (getattr(given, name) != getattr(Settings, name), why) for name, why in trainer.items()}
    if "neural" not in lineup.recipes:
        idle["head"] = False, "the neural member is not among the members"
    if not lineup.falls_back and all(own.encoding != OWN for own in lineup.recipes.values()):
        of_encoders = [name for name in typed if "encoder" in name.partition(".")[0]]
        unused = [name for name in of_encoders if name.rpartition(".")[2] not in INHERITED_OPTIONS]
        idle |= dict.fromkeys(unused, (True, "none of the members works on the run's own encoder"))
    if not lineup.encodings.keys() & {FROZEN, FINE_TUNED}:
        idle |= dict.fromkeys(["preset.text_model", "preset.image_model"], (False, "no member uses a pretrained model"))
    for name, (is_changed, reason) in idle.items():
        if is_changed or name in typed:
            log.warning(f"{name} has no effect, since {reason}")
