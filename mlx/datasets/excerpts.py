"""A row's input in short, for a person to recognise it by."""

import base64
import io
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import sparse

from mlx.datasets.dataset import Features, Inputs
from mlx.datasets.images import decode

_FEATURES_SHOWN = 12
_THUMBNAIL_SIDE = 128


def excerpt(inputs: Inputs, row: int, length: int = 400) -> str:
    """The text, the image's path, or the first features that are not zero."""
    if isinstance(inputs, Features):
        numbers = sparse.csr_array(inputs.numbers[row : row + 1]).toarray()[0]
        cells = [f"{name}: {values[row]}" for name, values in inputs.categories.items()]
        cells += [f"{inputs.names[j]}: {numbers[j]:.6g}" for j in np.flatnonzero(numbers)[: _FEATURES_SHOWN + 1]]
        text = ", ".join(cells[:_FEATURES_SHOWN] + ["…"] * (len(cells) > _FEATURES_SHOWN))
    else:
        text = str(inputs.items[row]).encode(errors="replace").decode()
    return text if len(text) <= length else f"{text[: length - 1]}…"


def thumbnail(item: Path | Image.Image) -> str:
    """A small JPEG as a data URL."""
    image, content = decode(item, _THUMBNAIL_SIDE), io.BytesIO()
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.save(content, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
