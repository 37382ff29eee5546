"""The demo: which digits appear in this picture?

The digits are scikit-learn's bundled copy of Alpaydin and Kaynak's handwritten set (UCI, 1998).
"""

from pathlib import Path

import numpy as np
from PIL import Image

from mlx.base.storage import write_csv

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
ROWS = {"train": 2400, "val": 600, "test": 600}
_FREQUENCIES = 0.45 * 0.72 ** np.arange(10)
_COMPANIONS = {1: 7, 3: 8, 4: 9}  # The first often brings the second along.
_SIDE, _CELL, _DIGIT = 32, 10, 8


def source_pools(digits: np.ndarray) -> dict[str, np.ndarray]:
    """Which of the source digits each split may draw on; no two splits share one."""
    order = np.random.default_rng(0).permutation(len(digits))
    return dict(zip(ROWS, np.split(order, [int(0.6 * len(order)), int(0.8 * len(order))]), strict=True))


def write_demo(folder: Path) -> None:
    """Write train.csv, val.csv and test.csv, with their pictures."""
    from sklearn.datasets import load_digits

    source, random = load_digits(), np.random.default_rng(0)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for split, pool in source_pools(source.target).items():
        by_digit = [source.images[pool[source.target[pool] == digit]] for digit in range(10)]
        table = [("image", "labels")]
        for row in range(ROWS[split]):
            present = random.random(10) < _FREQUENCIES
            for first, second in _COMPANIONS.items():
                present[second] |= present[first] and random.random() < 0.4
            digits, name = np.flatnonzero(present)[:9], f"images/{split}_{row:04}.png"
            _picture([random.choice(by_digit[digit]) for digit in digits], random).save(folder / name)
            table.append((name, "|".join(NAMES[digit] for digit in digits)))
        write_csv(folder / f"{split}.csv", table)


def _picture(digits: list[np.ndarray], random: np.random.Generator) -> Image.Image:
    canvas = random.normal(0.15, 0.1, (_SIDE, _SIDE))
    for digit, cell in zip(digits, random.permutation(9), strict=False):
        top, left = 1 + _CELL * np.array(divmod(cell, 3)) + random.integers(0, _CELL - _DIGIT + 1, 2)
        canvas[top : top + _DIGIT, left : left + _DIGIT] += random.uniform(0.4, 0.85) * digit / 16
    return Image.fromarray((255 * canvas.clip(0, 1)).astype(np.uint8))
