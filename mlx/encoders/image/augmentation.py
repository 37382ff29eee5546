"""Image augmentation. Each row's random numbers are drawn on the host, and applied to the whole batch on the device."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mlx.encoders.base import KEPT_SHARE, Batch

Augmentations = Sequence[Literal["flip", "crop", "rotate", "colour", "randaugment", "mixup", "cutmix"]]

_SMALLEST_CROP = 0.85  # As a share of each side. A deeper crop would cut off the things that labels name.
_COLOUR_RANGE = 0.2
_MIXED_SHARE = 0.5  # The share of the rows that mixup or cutmix changes.
# The columns of a batch's "tone", and the value of each that changes nothing.
_NEUTRAL_TONE = {"brightness": 1.0, "contrast": 1.0, "saturation": 1.0, "sharpness": 1.0, "solarise": 1e9}
_GEOMETRY = ("turn", "shear_x", "shear_y", "shift_x", "shift_y")


def drawn(augment: Augmentations, randoms: Sequence[np.random.Generator]) -> Batch:
    """Return the entries of a batch that `augmented` applies, from one generator for each row."""
    rows = [_drawn_for_row(augment, random) for random in randoms]
    return {name: torch.from_numpy(np.array([row[name] for row in rows], np.float32)) for name in rows[0]}


def _drawn_for_row(augment: Augmentations, random: np.random.Generator) -> dict[str, object]:
    warp, tone = np.eye(2, 3, dtype=np.float32), dict(_NEUTRAL_TONE)
    if "crop" in augment:
        sides = random.uniform(_SMALLEST_CROP, 1, 2)
        warp[:, :2], warp[:, 2] = np.diag(sides), random.uniform(sides - 1, 1 - sides)
    if "flip" in augment and random.random() < 0.5:
        warp[:, 0] *= -1
    if "rotate" in augment:
        warp[:, :2] = warp[:, :2] @ np.linalg.matrix_power([[0, -1], [1, 0]], int(random.integers(4)))
    if "colour" in augment:
        factors = random.uniform(1 - _COLOUR_RANGE, 1 + _COLOUR_RANGE, 3)
        tone |= dict(zip(["brightness", "contrast", "saturation"], factors, strict=True))
    if "randaugment" in augment:
        for operation in random.choice([*_GEOMETRY, *tone], 2, replace=False):
            _apply_operation(operation, random.uniform(-1, 1), warp, tone)
    found: dict[str, object] = {"warp": warp}
    if "colour" in augment or "randaugment" in augment:
        found["tone"] = list(tone.values())
    if mixings := [name for name in ("mixup", "cutmix") if name in augment]:
        found |= _mixing(random.choice(mixings), random)
    return found


def _apply_operation(operation: str, strength: float, warp: np.ndarray, tone: dict[str, float]) -> None:
    """One operation of RandAugment (Cubuk et al., 2020), with a strength in [-1, 1].

    Departures: the strength is drawn for each operation, shifts are short so that no label leaves the picture, and
    there is no equalising, posterising or inverting.
    """
    axis = int(operation.endswith("y"))
    if operation == "turn":
        cosine, sine = np.cos(strength / 3), np.sin(strength / 3)
        warp[:, :2] = warp[:, :2] @ [[cosine, -sine], [sine, cosine]]
    elif operation.startswith("shear"):
        warp[:, 1 - axis] += 0.2 * strength * warp[:, axis]
    elif operation.startswith("shift"):
        warp[axis, 2] += 0.2 * strength
    elif operation == "solarise":
        tone[operation] = 255 * (1 - 0.3 * abs(strength))
    else:
        tone[operation] *= 1 + 0.5 * strength


def _mixing(name: str, random: np.random.Generator) -> dict[str, object]:
    """mixup (Zhang et al., 2018) or CutMix (Yun et al., 2019), as a box within which the other image has a weight."""
    box, weight = np.array([[0.0, 0.0], [1.0, 1.0]]), random.beta(0.4, 0.4)
    weight = min(weight, 1 - weight)
    if name == "cutmix":
        side, weight = np.sqrt(random.uniform(0, 0.5)), 1.0
        box = random.uniform(0, 1 - side, 2) + side * box
    weight *= random.random() < _MIXED_SHARE
    return {"box": box, "box_weight": weight, KEPT_SHARE: 1 - weight * np.prod(box[1] - box[0])}


def augmented(images: Tensor, batch: Batch) -> Tensor:
    """Apply what `drawn` put into the batch to float images [batch, bands, side, side], in which 255 is white."""
    grid = F.affine_grid(batch["warp"], list(images.shape), align_corners=False)
    images = F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
    if "tone" in batch:
        brightness, contrast, saturation, sharpness, solarise = batch["tone"].T[..., None, None, None]
        images = torch.lerp(F.avg_pool2d(images, 3, 1, 1, count_include_pad=False), images, sharpness)
        grey = images.mean(dim=1, keepdim=True)
        images = torch.lerp(grey.mean(dim=(2, 3), keepdim=True), torch.lerp(grey, images, saturation), contrast)
        images = brightness * images.where(images < solarise, 255 - images)
    if "box" in batch:
        places = (torch.arange(images.shape[2], device=images.device) + 0.5) / images.shape[2]
        inside = (places >= batch["box"][:, 0, :, None]) & (places < batch["box"][:, 1, :, None])
        weights = batch["box_weight"][:, None, None] * inside[:, 0, :, None] * inside[:, 1, None, :]
        images = torch.lerp(images, images.roll(1, dims=0), weights[:, None])
    return images
