"""How a backbone that the user has not named is fine-tuned: in stages, and at an image size that suits the run."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch

from mlx.base.components import Choice, Component
from mlx.base.errors import UnreadableInput
from mlx.datasets import Images, Inputs
from mlx.datasets.modalities.image_decoding import raw_bands
from mlx.members.architecture import Architecture, encoder_choices

_PATCH = 14
_SIDES, _SIDE_ON_A_CPU = (224, 154, 112), 154
_IMAGES_MEASURED = 9
MOST_LABELS_FOR_PATCHES = 1000
_FOR_THE_WHOLE_NETWORK = ("lora", "start_scale", "train_embeddings")


def with_suited_backbones(
    architecture: Architecture,
    choices: Mapping[str, Choice | None],
    inputs: Inputs,
    device: torch.device,
    stored: Mapping[str, Any],
) -> Architecture:
    """Return the architecture with the options that its default backbones leave open filled in.

    Args:
        stored: The identity of a stopped run, which keeps its image size on any device.
    """
    kinds = [kind for kind in inputs.kinds if kind in (architecture.input_encoders or [architecture.encoder.cls.kind])]  # type: ignore[attr-defined]
    by_setting = {setting: choice for setting, choice in choices.items() if setting.endswith("_encoder")}
    given = encoder_choices(kinds, choices.get("encoder"), by_setting)

    def suited(encoder: Component) -> Component:
        choice = given.get(encoder.cls.kind)  # type: ignore[attr-defined]
        if encoder.name not in ("hf_vision", "transformer") or not isinstance(choice, dict) or "name" in choice:
            return encoder
        usual, options = Component.of("encoder", encoder.cls).options, encoder.options
        if options["name"] != usual["name"]:  # A preset's `image_model` has taken its place.
            return encoder
        found: dict[str, Any] = {}
        if not options["frozen"] and all(options.get(name) == usual.get(name) for name in _FOR_THE_WHOLE_NETWORK):
            found["train_blocks"] = options["train_blocks"] or "auto"
        if encoder.name == "hf_vision":
            before = stored.get("encoder.image_size") or stored.get("image_encoder.image_size")
            most = _SIDE_ON_A_CPU if device.type == "cpu" else _SIDES[0]
            found["image_size"] = options["image_size"] or before or min(image_sizes(inputs)[0], most)
        return replace(encoder, options=options | found)

    of_inputs = {kind: suited(encoder) for kind, encoder in architecture.input_encoders.items()}
    return replace(architecture, encoder=suited(architecture.encoder), input_encoders=of_inputs)


def climbs_on_images(architecture: Architecture) -> bool:
    """Whether the rows are single images, whose backbone is fine-tuned in stages."""
    encoder = architecture.encoder
    is_of_images = getattr(encoder.cls, "kind", None) == Images.kind and not architecture.of_bags
    return is_of_images and encoder.options.get("train_blocks") == "auto"


def with_suited_head(architecture: Architecture, labels: int) -> Architecture:
    """Return it with `head=instance` in place of the default, where a score for each patch and label is affordable."""
    is_suited = architecture.has_default_head and climbs_on_images(architecture) and labels <= MOST_LABELS_FOR_PATCHES
    return replace(architecture, head=Component.of("head", "instance")) if is_suited else architecture


def image_sizes(inputs: Inputs) -> list[int]:
    """Return the sides for DINOv2 that are worth having, largest first. None is much larger than the images are."""
    sides = []
    for images in (cast(Images, part) for part in inputs.each_input().values() if part.kind == Images.kind):
        for row in np.linspace(0, len(images) - 1, _IMAGES_MEASURED).astype(int):
            with suppress(UnreadableInput):  # It is reported when it is decoded for training.
                sides += [] if (item := images.items[row]) is None else [max(raw_bands(item).shape[:2])]
    native = int(np.clip(_PATCH * np.ceil(np.median(sides or _SIDES) / _PATCH), _SIDES[-1], _SIDES[0]))
    return list(dict.fromkeys(min(side, native) for side in _SIDES))
