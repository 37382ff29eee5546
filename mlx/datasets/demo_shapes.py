"""Made-up pictures for the tutorials: which shapes appear in each?"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from mlx.base.storage import write_csv

_SHARES = {"circle": 0.5, "square": 0.4, "triangle": 0.3, "star": 0.15}
_ROWS = {"train": 400, "test": 100, "new": 10}
_SIDE = 128


def write_shapes(folder: str | Path) -> None:
    """Write train.csv and test.csv with their pictures, and a folder `new` of pictures without labels."""
    random = np.random.default_rng(0)
    for split, rows in _ROWS.items():
        Path(folder, split).mkdir(parents=True)
        table = [("file", "shapes")]
        for row in range(rows):
            shapes, name = [shape for shape, share in _SHARES.items() if random.random() < share], f"{split}/{row}.jpg"
            _picture(shapes, random).save(Path(folder, name))
            table.append((name, "|".join(shapes)))
        if split != "new":
            write_csv(Path(folder, f"{split}.csv"), table)


def _picture(shapes: list[str], random: np.random.Generator) -> Image.Image:
    """Each shape has a quarter of the picture to itself, on a mottled ground."""
    picture = Image.fromarray(random.integers(110, size=(8, 8, 3), dtype=np.uint8)).resize((_SIDE, _SIDE))
    pen = ImageDraw.Draw(picture)
    for shape, quarter in zip(shapes, random.permutation(4), strict=False):
        x, y = _SIDE * (np.array(divmod(quarter, 2)) / 2 + random.uniform(0.22, 0.28, 2))
        radius, colour = _SIDE * random.uniform(0.17, 0.24), tuple(random.integers(130, 256, 3).tolist())
        corners = {"circle": 40, "square": 4, "triangle": 3, "star": 10}[shape]
        angles = 2 * np.pi * (np.arange(corners) / corners + random.random())
        radii = radius * np.resize([1, 0.4] if shape == "star" else [1], corners)
        pen.polygon(list(zip(x + radii * np.cos(angles), y + radii * np.sin(angles), strict=True)), colour)
    return picture
