"""Files whose labels plainly differ, so that one's silence about a label cannot be taken for a no."""

import json
import re
from collections.abc import Collection, Mapping

import numpy as np

from mlx.base.errors import MlxError, listing, override
from mlx.datasets.labels import Labels
from mlx.datasets.labels.changes import rows_by_file

AS_THEY_ARE = f"If the rows are right as they are, say {override('data.new_labels', [])}"
_EXPECTED_ROWS, _FEWEST_POSITIVES = 12, 5  # By chance, a file would lack such a label once in 160,000 times.


def map_setting(successors: Mapping[str, str | None]) -> str:
    """Return `data.label_map` as it must be typed into a shell."""

    def typed(name: str | None) -> str:
        return (
            "null"
            if name is None
            else name
            if re.fullmatch(r"[\w ./-]+", name)
            else json.dumps(name, ensure_ascii=False)
        )

    return override(
        "data.label_map", f"{{{', '.join(f'{typed(old)}: {typed(new)}' for old, new in successors.items())}}}"
    )


def refuse_differing_files(labels: Labels, files: np.ndarray | None, settled: Collection[str]) -> None:
    """Files that were picked by their labels pass: one label is on all of a file's rows, or it has only a few."""
    lacking: dict[str, np.ndarray] = {}
    totals, known, is_open = labels.positive_counts, labels.known_counts, np.ones(len(labels.names) + 1, bool)
    is_open[labels.space.positions(settled)] = False
    for file, rows in rows_by_file(files).items():
        own, own_known = labels[rows].positive_counts, labels[rows].known_counts
        others = totals - own
        expected = own_known * others / np.maximum(known - own_known, 1)
        is_due = (expected >= _EXPECTED_ROWS) & (others >= _FEWEST_POSITIVES)
        is_lacking = is_due & (own == 0) & is_open[:-1]
        if (own == len(rows)).any():
            return
        is_subset = 2 * is_lacking.sum() > is_due.sum() and not (own >= _FEWEST_POSITIVES)[others == 0].any()
        if is_lacking.any() and not is_subset:
            lacking[file] = np.flatnonzero(is_lacking)
    if not lacking:
        return
    names = {file: [labels.names[label] for label in columns] for file, columns in lacking.items()}
    facts = listing((f"{file} has no row of {listing(map(repr, own))}" for file, own in names.items()), 3)
    first, last = next(iter(names.values())), list(names.values())[-1]
    example = map_setting({last[0]: first[0] if first != last else "NEW"})
    raise MlxError(
        f"the files have different labels: {facts}. If a label was renamed, merged or retired, say so as in {example}. "
        f"If it is newer than a file, say {override('data.new_labels', first)}. {AS_THEY_ARE}"
    )
