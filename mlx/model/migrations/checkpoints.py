"""Checkpoints of formats 1 and 2, whose runs go on under the defaults of their time."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mlx.base.components import Choice, Component
from mlx.datasets import Dataset
from mlx.datasets.modalities import modality
from mlx.datasets.splits import stratify
from mlx.members.architecture import Architecture, encoder_options
from mlx.members.folds import MOST_VALIDATION_ROWS
from mlx.members.neural.checkpoints import StoppedRun
from mlx.model.migrations.models import implied_head_options, with_format_1_constants

# What format 1 did, in terms of the settings that it lacked.
_IMPLIED_BY_FORMAT_1: dict[str, Any] = {"trainer.head_first": 0.0, "trainer.layer_decay": 1.0}
_IMPLIED_BY_FORMAT_1 |= {"encoder.prompt": "", "encoder.start_scale": 1.0, "encoder.windows": 1}


def stored_choices(choices: Mapping[str, Choice | None], stopped: StoppedRun) -> Mapping[str, Choice | None]:
    """Return the user's choices with timm for images, where an earlier release took that by default."""
    for setting in ("encoder", "image_encoder"):
        if stopped.is_outdated and stopped.identity.get(setting) == "timm":
            chosen = "image_encoder" if choices.get("image_encoder") else setting
            return {**choices, chosen: {"_target_": "timm"} | encoder_options(choices.get(chosen))}
    return choices


def stored_architecture(architecture: Architecture, stopped: StoppedRun) -> Architecture:
    """Return it with an earlier format's value for each encoder or head option that is left at its default."""
    if not stopped.is_outdated:
        return architecture
    stored = stored_identity(stopped)

    def as_it_was(setting: str, part: Component) -> Component:
        defaults = {} if part.is_wrapper else Component.of(part.group, part.cls).plain_options()
        unset = [name for name, value in part.plain_options().items() if value == defaults.get(name)]
        known = {name: stored[f"{setting}.{name}"] for name in unset if f"{setting}.{name}" in stored}
        return replace(part, options=part.options | known)

    inputs = {
        kind: as_it_was(modality(kind).encoder_setting, encoder)
        for kind, encoder in architecture.input_encoders.items()
    }
    architecture = replace(architecture, encoder=as_it_was("encoder", architecture.encoder), input_encoders=inputs)
    if architecture.head.name == stored.get("head"):
        architecture = replace(architecture, head=as_it_was("head", architecture.head))
    return with_format_1_constants(architecture) if stopped.version == 1 else architecture


def format_1_folds(train: Dataset, folds: int, val_size: float, has_val: bool, seed: int) -> np.ndarray:
    """Its checkpoints do not hold their folds."""
    if folds > 1:
        return stratify(train.truth, [1 / folds] * folds, seed, train.groups)
    share = min(val_size, MOST_VALIDATION_ROWS / len(train))
    return np.full(len(train), -1) if has_val else stratify(train.truth, [1 - share, share], seed, train.groups) - 1


def stored_identity(stopped: StoppedRun) -> dict[str, Any]:
    """Return a stopped run's settings, with what an earlier format did in place of those that it lacked."""
    of_head = implied_head_options(stopped.identity.get("head", "")) if stopped.is_outdated else {}
    implied = {f"head.{name}": value for name, value in of_head.items()}
    return implied | (_IMPLIED_BY_FORMAT_1 if stopped.version == 1 else {}) | stopped.identity
