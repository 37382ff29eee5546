"""Going on with a stopped run as it began, although defaults depend on the device and change between releases."""

from dataclasses import fields, replace
from typing import Any

from mlx.architecture import Architecture
from mlx.components import Component
from mlx.members.neural.checkpoints import StoppedRun
from mlx.members.optimisers import SCHEDULES
from mlx.members.settings import ResolvedSettings, Settings
from mlx.model.migrations import with_format_1_constants

# What release 0.1 did, in terms of the settings that it lacked.
_IMPLIED_BY_RELEASE_0_1: dict[str, Any] = {"trainer.head_first": 0.0, "trainer.layer_decay": 1.0}
_IMPLIED_BY_RELEASE_0_1 |= {"encoder.prompt": "", "encoder.start_scale": 1.0}


def resumed_architecture(architecture: Architecture, stopped: StoppedRun) -> Architecture:
    if not stopped.is_from_release_0_1:
        return architecture
    encoder, stored = architecture.encoder, _IMPLIED_BY_RELEASE_0_1 | stopped.identity
    defaults = Component.of("encoder", encoder.cls).plain_options()
    unset = [name for name, value in encoder.plain_options().items() if value == defaults[name]]
    options = encoder.options | {name: stored[f"encoder.{name}"] for name in unset if f"encoder.{name}" in stored}
    return with_format_1_constants(replace(architecture, encoder=replace(encoder, options=options)))


def resumed_settings(chosen: ResolvedSettings, given: Settings, stopped: StoppedRun) -> ResolvedSettings:
    """Return the settings with the stopped run's value for each that the user left open."""
    stored = _IMPLIED_BY_RELEASE_0_1 | stopped.identity
    unset = [item.name for item in fields(Settings) if getattr(given, item.name) is None and item.name != "folds"]
    if stored.get("trainer.schedule") not in SCHEDULES:  # A checkpoint must not choose the code to import.
        unset = [name for name in unset if name != "schedule"]
    unset += ["input_lrs"] * (given.lr is None and given.encoder_lr is None)
    values: dict[str, Any] = {name: stored[f"trainer.{name}"] for name in unset if f"trainer.{name}" in stored}
    return replace(chosen, **values)
