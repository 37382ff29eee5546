"""Blank label cells that could mean either "no" or "not looked at", which only the user can decide."""

import numpy as np
import pandas as pd

from mlx.base.errors import MlxError
from mlx.datasets.labels import Labels
from mlx.datasets.parsing.table import Table, as_text, is_null

_FEWEST_TICKS = 8
_SHORTEST_BLOCK, _LEAST_SHARE_OF_A_BLOCK, _CHANCE = 10, 0.01, 1e-6


def refuse_ticks(table: Table, columns: list[str], labels: Labels) -> None:
    """Refuse label columns in which far more cells say yes than no, and the rest are blank.

    Taken as unknown, such blanks would leave nearly only positives to learn from and to measure on.
    """
    ticks, known = labels.positive_counts, labels.known_counts
    noes, unknown = known - ticks, len(labels) - known
    is_whole = np.bincount(labels.matrix.indices, labels.matrix.data < 1, len(ticks)) == 0
    is_column = (ticks >= _FEWEST_TICKS) & (4 * noes < ticks) & (unknown > 2 * noes) & is_whole
    is_sheet = 2 * noes.sum() < ticks.sum() and unknown.sum() > 2 * noes.sum() and is_whole.all()
    suspects = np.flatnonzero((unknown > 0) & (is_column | is_sheet))
    for name in (table.columns.get(labels.names[label]) or columns[label] for label in suspects):
        if (is_blank := (as_text(table.frame[name]).str.strip() == "").to_numpy()).any():
            raise MlxError(
                f"{table.place(is_blank.argmax(), name)}: is blank, in labels that are ticked but seldom denied; "
                "say data.blank=negative if a blank means no, or data.blank=unknown if nobody has looked"
            )


def refuse_untagged_block(table: Table, column: str, labels: Labels) -> None:
    """Refuse a run of blank label lists that is far too long to be chance, as where tagging stopped halfway."""
    is_blank = np.diff(labels.matrix.indptr) == 0
    if is_blank.sum() < _SHORTEST_BLOCK or is_blank.all():
        return
    cells = table.frame[column].to_numpy(object)
    is_blank[is_blank] = [is_null(cell) or (isinstance(cell, str) and not cell.strip()) for cell in cells[is_blank]]
    starts, ends = np.flatnonzero(np.diff(is_blank, prepend=False, append=False)).reshape(-1, 2).T
    if not len(starts):
        return
    start, end = max(zip(starts, ends, strict=True), key=lambda run: run[1] - run[0])
    length, rows = end - start, len(is_blank)
    share_elsewhere = (is_blank.sum() - length + 1) / (rows - length + 2)
    is_long = length >= max(_SHORTEST_BLOCK, _LEAST_SHARE_OF_A_BLOCK * rows)
    if is_long and rows * share_elsewhere**length < _CHANCE and not _come_in_runs(labels[np.flatnonzero(~is_blank)]):
        raise MlxError(
            f"{table.place(start, column)}: is the first of {length:,} blank cells in a row; say data.blank=unknown if "
            "those rows are not tagged yet, or data.blank=negative if they have no labels"
        )


def _come_in_runs(labels: Labels) -> bool:
    """Whether rows mostly have the labels of the row before, as in a sorted file, where blanks come together too."""
    sets = pd.Series(labels.positive @ np.random.default_rng(0).random(len(labels.names)))
    by_chance = (sets.value_counts(normalize=True) ** 2).sum()
    return len(sets) > 1 and bool((sets.diff() == 0).sum() / (len(sets) - 1) >= (1 + by_chance) / 2)
