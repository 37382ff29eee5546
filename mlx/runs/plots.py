"""Figures for TensorBoard."""

from functools import cache
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure

_WIDE_FONTS = ("CJK", "PingFang", "YaHei", "SimHei", "WenQuanYi", "Arial Unicode")


@cache
def _fonts() -> list[str]:
    """Matplotlib's own font, then one with Chinese characters if the machine has one."""
    installed = sorted(font_manager.get_font_names())
    return ["DejaVu Sans", *[name for name in installed if any(part in name for part in _WIDE_FONTS)][:1]]


def heatmap(matrix: np.ndarray, names: list[str]) -> Figure:
    """An [n, n] matrix over the first n labels, red for positive and blue for negative."""
    figure = Figure(figsize=(8, 7), layout="constrained")
    axes = figure.subplots()
    limit = float(np.abs(matrix).max()) or 1.0
    figure.colorbar(axes.imshow(matrix, cmap="RdBu_r", vmin=-limit, vmax=limit))
    shown = [name[:24] for name in names[: len(matrix)]]
    style: dict[str, Any] = {"fontsize": 8, "family": _fonts(), "parse_math": False}
    axes.set_xticks(range(len(shown)), shown, rotation=90, **style)
    axes.set_yticks(range(len(shown)), shown, **style)
    return figure
