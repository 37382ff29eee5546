"""Keeping out of a run what would make its figures look better than the model is."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from mlx.base.errors import MlxError, listing, override, require
from mlx.datasets.dataset import Dataset
from mlx.datasets.labels import Labels
from mlx.datasets.options import FEATURE_SETTINGS, ReadOptions
from mlx.datasets.parsing.identifiers import MANY_VALUES
from mlx.datasets.parsing.table import Columns, objects

log = logging.getLogger(__name__)

_FEATURE_ROLES = ("numbers", "amounts", "dates", "categories", "lists of names")
_MOST_ROWS_OF_AN_ID = 25  # On average. A code that more rows share is a category.


def without_giveaways(training: Dataset, options: ReadOptions) -> Dataset:
    """Leave out the columns that copy the labels, and the codes that decide them, unless a setting names them."""
    source, found = training.source, training.inputs.giveaways(training.truth)
    named = [name for name in options.named(*FEATURE_SETTINGS) if name != "*"]
    required = Columns(source, [giveaway.column for giveaway in found]).matching(*named)
    found = [giveaway for giveaway in found if giveaway.column not in required]
    codes = {column: values for column, _, _ in found if (values := _codes(training, column)) is not None}
    dropped = [column for column, _, is_copy in found if is_copy or column in codes]
    if kept := [giveaway for giveaway in found if giveaway.column not in dropped]:
        shown = listing(f"{column!r} ({listing(labels, 4)})" for column, labels, _ in kept)
        advice = f"if new rows will not have it, leave it out, as in {override('data.ignore', [kept[0].column])}"
        log.warning(f"{source}: a column gives a label away: {shown}; {advice}")
    if not dropped:
        return training
    names = listing(map(repr, dropped))
    advice = f"if new rows will have it too, say {override('data.features', ['*', dropped[0]])}"
    if (inputs := training.inputs.without_columns(dropped)) is None:
        raise MlxError(f"{source}: its only features, {names}, repeat the labels; {advice}")
    log.warning(f"{source}: not a feature, since it repeats the labels: {names}; {advice}")
    if roles := training.roles:
        left = inputs.column_roles("")
        roles = roles | {role: left.get(role, []) for role in _FEATURE_ROLES} | {"ignored": roles["ignored"] + dropped}
    training = replace(training, inputs=inputs, roles=roles)
    if codes and training.groups is None and not options.group:
        name, values = next(iter(codes.items()))
        advice = "data.group= names another column, or none"
        log.info(f"{source}: the rows that share a value of {name!r} share a fold; {advice}")
        return replace(training, groups=objects(value or f"row {row}" for row, value in enumerate(values)))
    return training


def _codes(dataset: Dataset, column: str) -> np.ndarray | None:
    """A column's values if they are many codes with a few rows each, as a patient's number is under any name."""
    if (values := dataset.inputs.category_values(column)) is None:
        return None
    distinct = pd.Series(pd.unique(values), dtype="str")
    is_many = len(distinct) >= max(MANY_VALUES, len(dataset) / _MOST_ROWS_OF_AN_ID)
    return values if is_many and distinct.str.contains(r"\d").mean() > 0.9 else None


def refuse_unmarked_long_table(training: Dataset) -> None:
    """Refuse a table that seems to have a line for each item and label. Each line would deny the other labels."""
    positive = training.truth.positive
    if (np.diff(positive.indptr) > 1).any() or not pd.Series(training.ids).duplicated().any():
        return
    label = positive @ np.arange(1, positive.shape[1] + 1)
    lines = pd.DataFrame({"id": training.ids, "input": training.digests, "label": label})
    later = lines.duplicated(["id", "input"]) & ~lines.duplicated()
    require(
        later.mean() < 0.05,
        f"{training.source}: ids repeat with other labels, as {lines['id'][later.idxmax()]!r} does; "
        "if they are one item, say data.long=true, and name any column that says yes or no with data.label_value=; "
        "if each is a row, say data.long=false",
    )


def warn_of_leaks(training: Dataset, others: list[Dataset]) -> None:
    source, labels = training.source, training.truth
    for dataset in others:
        if training.groups is not None and dataset.groups is not None:
            shared = dataset.groups[pd.Series(dataset.groups).isin(set(training.groups))]
            if names := list(dict.fromkeys(shared)):
                rows = f"all {len(shared):,}" if len(shared) == len(dataset) else f"{len(shared):,} of {len(dataset):,}"
                log.warning(
                    f"{dataset.source}: {len(names):,} groups, with {rows} rows, are also in the training data, "
                    f"which flatters its metrics: {listing(names)}"
                )
    if names := [labels.names[label] for label in without_negatives(labels)]:
        effect = "they will be predicted on every row, and get no F1; if a blank means no, say data.blank=negative"
        log.warning(f"{source}: these labels have no negative: {listing(names)}; {effect}")


def without_negatives(labels: Labels) -> np.ndarray:
    """Return the labels that have positives, but no cell that is known to be less than wholly positive."""
    whole = np.bincount(labels.matrix.indices, labels.matrix.data == 1, len(labels.names))
    return np.flatnonzero((whole > 0) & (whole == labels.known_counts))


def are_copies_of(dataset: Dataset, training: Dataset) -> np.ndarray:
    """Return [rows] whether each row of a data set is a copy of a training row."""
    codes = training.inputs.joined(dataset.inputs).copies()
    return np.isin(codes[len(training) :], codes[: len(training)][training.copies >= 0]) & (codes[len(training) :] >= 0)
