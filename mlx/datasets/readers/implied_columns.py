"""The roles that a training table's columns have without a setting: texts, the group, and the date."""

import logging
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from mlx.base.errors import MlxError, listing, override, require
from mlx.datasets.checks.copies import can_be_split, codes_of, first_rows
from mlx.datasets.dataset import Dataset
from mlx.datasets.modalities import item_columns
from mlx.datasets.options import COLUMN_SETTINGS, ReadOptions, Request
from mlx.datasets.parsing.dates import date_features, date_spelling, looks_like_date
from mlx.datasets.parsing.identifiers import id_cells, is_shared_id, may_be_shared_id
from mlx.datasets.parsing.numbers import NumberReader
from mlx.datasets.parsing.table import Table, cell_text, objects

log = logging.getLogger(__name__)

_ROWS_OF_FIRST_LOOK, _ROWS_SAMPLED = 24, 200


def is_prose(cells: list[str]) -> bool:
    """Whether the cells have several words and seldom repeat. Lists of names, which have separators, do not count."""
    texts = pd.Series(cells, dtype="str")
    words, phrases = texts.str.split().str.len().mean(), texts.str.count("[,;|]").mean() + 1
    in_lower_case = texts.str.count(r"\s[a-z]").mean() > words / 2  # Unlike the names of people.
    is_unspaced = texts.str.count("[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]").mean() >= 6 * phrases
    has_sentences = words >= (1.5 if in_lower_case else 3) * phrases and words >= 3
    has_letters = sum(map(str.isalpha, "".join(texts))) > texts.str.len().sum() / 2
    return bool(has_letters and (has_sentences or is_unspaced) and texts.nunique() > len(texts) / 2)


def with_text_columns(table: Table, options: ReadOptions) -> ReadOptions:
    """Return the options with each column of sentences as a text, where it would otherwise be taken for a feature."""
    takes_the_rest = "*" in options.named("features") or not (options.features or item_columns(options))
    if not takes_the_rest or options.bag or options.series or table.defaults:
        return options
    named = [name for name in options.named(*COLUMN_SETTINGS) if name != "*"]
    taken = set(table.columns.matching(*item_columns(options), *named, *(options.named("labels") or ["labels"])))
    first_look = {name: "".join(cells) for name, cells in _first_look(table).items()}
    wordy = [name for name, text in first_look.items() if " " in text or not text.isascii()]
    samples = {name: _sampled_texts(table.frame[name]) for name in wordy if name not in taken}
    texts = [name for name, cells in samples.items() if cells and is_prose(cells) and not _are_dates(name, cells)]
    if not texts:
        return options
    log.info(f"{table.source}: read as text, since it holds sentences: {listing(map(repr, texts))}")
    return replace(options, text=[*options.named("text"), *texts], features=options.features or ["*"])


def with_group_and_date(dataset: Dataset, table: Table, request: Request, unused: Collection[str]) -> Dataset:
    """Return the training rows with what decides their folds.

    Args:
        table: Has a line for each row.
        unused: The columns that are neither labels nor whole inputs, such as texts.
    """
    options, roles = request.options, dict(dataset.roles)
    if not options.screens_data:
        return dataset
    if not options.group and (columns := _repeating_ids(table, request, unused)):
        dataset, roles["group"] = replace(dataset, groups=_groups(table, columns)), columns
        advice = "data.group= names another column, or none"
        log.info(f"{table.source}: the rows that share a value of {listing(map(repr, columns))} share a fold; {advice}")
    if found := _dates(table, options, unused):
        dataset, roles["date"] = replace(dataset, dates=found[1]), [found[0]]
    used = {*roles["group"], *roles.get("date", [])}
    return replace(dataset, roles=roles | {"ignored": [name for name in roles["ignored"] if name not in used]})


def candidate_columns(table: Table, options: ReadOptions) -> list[str]:
    """Return the columns that could be the group or the date, by a quick look."""
    named = [table.columns.get(name) for name in (options.id, options.date) if name]
    return [
        name
        for name, cells in _first_look(table).items()
        if name in named or may_be_shared_id(name) or _are_dates(name, cells)
    ]


def _sampled_rows(count: int, most: int) -> np.ndarray:
    """Up to `most` random positions. Rows at even steps could all fall on the same place in a pattern."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def _first_look(table: Table) -> dict[str, list[str]]:
    """Each column's filled cells among a few rows. It is quick for thousands of columns."""
    rows = table.frame.take(_sampled_rows(len(table.frame), _ROWS_OF_FIRST_LOOK)).to_numpy(object)
    scalars = ([cell for cell in column if not isinstance(cell, list | dict | np.ndarray)] for column in rows.T)
    texts = (list(filter(None, map(cell_text, cells))) for cells in scalars)
    return dict(zip(table.frame.columns, texts, strict=True))


def _sampled_texts(column: pd.Series) -> list[str]:
    sample = column.take(_sampled_rows(len(column), _ROWS_SAMPLED))
    return [cell for cell in sample if isinstance(cell, str) and cell.strip()]


def _are_dates(name: str, cells: list[str]) -> bool:
    return 2 * sum(looks_like_date(name, cell[:80]) for cell in cells) > len(cells)


def _repeating_ids(table: Table, request: Request, unused: Collection[str]) -> list[str]:
    """The columns of ids that several rows share. One that is a feature is left out: new rows will share it too."""
    options, found = request.options, []
    named = [name for name in options.named("features", "categorical") if name != "*"]
    if request.schema:
        named += filter(may_be_shared_id, request.schema.columns)
    features, row_ids = set(table.columns.matching(*named)), table.columns.get(options.id or "id")
    for name in unused:
        if name not in features and (name == row_ids or is_shared_id(name, table.frame[name])):
            codes = codes_of(id_cells(table.frame[name]))
            if codes.max() + 1 < np.count_nonzero(codes >= 0) and can_be_split(codes):
                found.append(name)
    return found


def _groups(table: Table, columns: list[str]) -> np.ndarray:
    """A row without an id is a group of its own."""
    cells = [id_cells(table.frame[name]) for name in columns]
    firsts = first_rows(*map(codes_of, cells))
    require(
        can_be_split(firsts),
        f"{table.source}: the ids in {listing(map(repr, columns))} all repeat, and no split keeps them all together; "
        f"name one that new rows will not share, as in {override('data.group', columns[0])}, or say data.group=none",
    )
    names = cells[0].to_numpy(object)
    return objects(names[first] or f"row {first}" for first in firsts.tolist())


def _dates(table: Table, options: ReadOptions, unused: Collection[str]) -> tuple[str, np.ndarray] | None:
    """The column of `data.date`, or else the table's only column of dates, with its values in days."""
    if name := options.column("date"):
        days = days_in(table, name := table.columns.find(name, "data.date"), options)
        advice = "data.date needs dates, or numbers that rise with time"
        return name, NumberReader(table, [name], options.decimal).read(name, advice) if days is None else days
    if options.date == "none":
        return None
    columns = [name for name, cells in _first_look(table).items() if name in unused and _are_dates(name, cells)]
    if len(columns) > 1:
        advice = f"for folds that are blocks of time, name one, as in {override('data.date', columns[0])}"
        log.info(f"{table.source}: has several columns of dates, {listing(map(repr, columns))}; {advice}")
    try:
        days = days_in(table, columns[0], options) if len(columns) == 1 else None
    except MlxError as error:
        raise MlxError(f"{error}; or make the folds without these dates, by data.date=none") from error
    return None if days is None or np.isnan(days).mean() > 0.5 else (columns[0], days)


def days_in(table: Table, name: str, options: ReadOptions) -> np.ndarray | None:
    spelling = date_spelling(table, name, options)
    return date_features(table, name, spelling)[:, 0] if spelling else None
