"""Going on with a stopped run as it began, although defaults depend on the device and change between releases."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from mlx.base.components import Component
from mlx.datasets import Dataset
from mlx.datasets.modalities import modality
from mlx.datasets.splits import stratify
from mlx.members.architecture import Architecture
from mlx.members.folds import MOST_VALIDATION_ROWS
from mlx.members.neural.checkpoints import FORMAT_VERSION, StoppedRun
from mlx.members.optimisers import SCHEDULES
from mlx.members.settings import ResolvedSettings, Settings
from mlx.model.migrations.models import with_format_1_constants

# What release 0.1 did, in terms of the settings that it lacked.
_IMPLIED_BY_RELEASE_0_1: dict[str, Any] = {"trainer.head_first": 0.0, "trainer.layer_decay": 1.0}
_IMPLIED_BY_RELEASE_0_1 |= {"encoder.prompt": "", "encoder.start_scale": 1.0, "encoder.windows": 1}


def resumed_architecture(architecture: Architecture, stopped: StoppedRun) -> Architecture:
    """Return it with an earlier release's value for each encoder option that is left at its default."""
    if stopped.version == FORMAT_VERSION:
        return architecture
    stored = (_IMPLIED_BY_RELEASE_0_1 if stopped.is_from_release_0_1 else {}) | stopped.identity

    def as_it_was(setting: str, encoder: Component) -> Component:
        defaults = {} if encoder.is_wrapper else Component.of("encoder", encoder.cls).plain_options()
        unset = [name for name, value in encoder.plain_options().items() if value == defaults.get(name)]
        known = {name: stored[f"{setting}.{name}"] for name in unset if f"{setting}.{name}" in stored}
        return replace(encoder, options=encoder.options | known)

    inputs = {kind: as_it_was(modality(kind).encoder_setting, own) for kind, own in architecture.input_encoders.items()}
    architecture = replace(architecture, encoder=as_it_was("encoder", architecture.encoder), input_encoders=inputs)
    return with_format_1_constants(architecture) if stopped.is_from_release_0_1 else architecture


def folds_of_release_0_1(train: Dataset, folds: int, val_size: float, has_val: bool, seed: int) -> np.ndarray:
    """Its checkpoints do not hold their folds."""
    if folds > 1:
        return stratify(train.truth, [1 / folds] * folds, seed, train.groups)
    share = min(val_size, MOST_VALIDATION_ROWS / len(train))
    return np.full(len(train), -1) if has_val else stratify(train.truth, [1 - share, share], seed, train.groups) - 1


def resumed_settings(chosen: ResolvedSettings, given: Settings, stopped: StoppedRun) -> ResolvedSettings:
    """Return the settings with the stopped run's value for each that the user left open."""
    stored = _IMPLIED_BY_RELEASE_0_1 | stopped.identity
    unset = [item.name for item in fields(Settings) if getattr(given, item.name) is None and item.name != "folds"]
    if stored.get("trainer.schedule") not in SCHEDULES:  # A checkpoint must not choose the code to import.
        unset = [name for name in unset if name != "schedule"]
    unset += ["precision"] if given.precision == "auto" and stored.get("trainer.precision") != "fp16" else []
    unset += ["input_lrs"] * (given.lr is None and given.encoder_lr is None)
    values: dict[str, Any] = {name: stored[f"trainer.{name}"] for name in unset if f"trainer.{name}" in stored}
    return replace(chosen, **values)
