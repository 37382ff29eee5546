"""What a transformers image processor does to colours, where its file does not tell."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from mlx.base.errors import require

_KNOWN_STEPS = {"do_resize", "do_center_crop", "do_rescale", "do_normalize", "do_convert_rgb", "do_reduce_labels"}
_OF_OTHER_SCALES = ("rescale_offset", "include_top")
_COLOURS = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0], [0, 0, 255], [200, 120, 40]])


def states_usual_colours(stated: Mapping[str, Any]) -> bool:
    """Whether these settings say that values from 0 to 1 are normalised by a mean and a deviation, and no more."""
    steps = {name for name, value in stated.items() if name.startswith("do_") and value}
    is_unit = stated.get("do_rescale", True) and math.isclose(stated.get("rescale_factor") or 1 / 255, 1 / 255)
    is_plain = steps <= _KNOWN_STEPS and not any(map(stated.get, _OF_OTHER_SCALES))
    return bool(stated.get("image_mean") and is_unit and is_plain)


def measured_colours(source: str) -> tuple[list[float], list[float], bool]:
    """Return the mean and deviation of red, green and blue that the processor applies, and whether it gives BGR."""
    from transformers import AutoImageProcessor

    processor = AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    plain = [Image.new("RGB", (64, 64), tuple(colour)) for colour in _COLOURS.tolist()]
    pixels = np.asarray(processor(plain, return_tensors="pt")["pixel_values"], float)
    require(pixels.ndim == 4 and pixels.shape[1] == 3, "its image processor does not give plain images")
    found = np.median(pixels, axis=(2, 3))
    is_reversed = bool(found[1, 0] == found[0, 0])
    found = found[:, ::-1] if is_reversed else found
    gain = found[1:4].diagonal() - found[0]
    is_linear = gain.all() and np.allclose(found, found[0] + gain * _COLOURS / 255, atol=0.02 * np.abs(gain).max())
    require(is_linear, "its image processor changes colours in a way that mlx cannot follow")
    return (-found[0] / gain).tolist(), (1 / gain).tolist(), is_reversed
