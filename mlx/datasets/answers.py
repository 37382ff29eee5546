"""The files that `mlx suggest` and `mlx audit` write, once a person has filled them in."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from mlx.datasets.dataset import Dataset, joined, objects, row_keys
from mlx.datasets.files import existing
from mlx.datasets.label_columns import WORDS
from mlx.datasets.label_lists import read_label_lists
from mlx.datasets.labels import Labels, fold
from mlx.datasets.loading import Splits
from mlx.datasets.options import ReadOptions, Request, Schema
from mlx.datasets.readers import read_table
from mlx.datasets.table import Table, as_text
from mlx.errors import MlxError, nearest, require
from mlx.storage import as_spreadsheet_text

log = logging.getLogger(__name__)

_ANSWERS = WORDS | {"1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0, "y": 1.0, "n": 0.0}


@dataclass(frozen=True)
class Answer:
    """One line: `values` for the row's `labels`, given at `place`."""

    key: str
    labels: np.ndarray
    values: np.ndarray
    place: str


def read_answers(paths: list[str], names: list[str]) -> list[Answer]:
    """The lines that were answered, in order, so that a later one overrules an earlier one."""
    answers = []
    for path in paths:
        try:
            table = read_table(existing(path), Request(ReadOptions(id="key"), "input"))
        except MlxError as error:
            if isinstance(error.__cause__, UnicodeError):  # `data.encoding` is for the data, which we did not write.
                raise MlxError(f"{path}: is not UTF-8 text; save it as CSV UTF-8, or as xlsx") from error
            raise
        own = list(_answers(table, names))
        require(own, f"{path}: no line is answered; fill in its column 'answer' or 'labels'")
        answers += own
    return answers


def _answers(table: Table, names: list[str]) -> Iterator[Answer]:
    def column(name: str) -> str:
        return table.columns.find(name, "data.answers")

    place_of = {fold(form): place for place, name in enumerate(names) for form in (as_spreadsheet_text(name), name)}

    def label(name: str, line: int, where: str) -> int:
        if fold(name) not in place_of:
            raise MlxError(
                f"{table.place(line, where)}: the training data has no label {name!r}; {nearest(name, names)}"
            )
        return place_of[fold(name)]

    keys = as_text(table.frame[column("key")]).str.strip().tolist()
    if not table.columns.get("labels"):
        cells, asked = as_text(table.frame[column("answer")]).str.strip(), as_text(table.frame[column("label")])
        table.refuse(
            cells, ~cells.str.lower().isin(list(_ANSWERS)), "is not an answer; write yes or no, or leave it blank"
        )
        for line, value in enumerate(cells.str.lower().map(_ANSWERS)):
            if not np.isnan(value):
                own = np.array([label(asked.iloc[line], line, "label")])
                yield Answer(keys[line], own, np.array([value]), table.place(line, "key"))
        return
    lines = np.flatnonzero(~as_text(table.frame[column("labels")]).str.strip().isin(["", "?"])).tolist()
    if not lines:
        return
    answered = replace(table, frame=table.frame.iloc[lines])
    given = read_label_lists(answered, column("labels"), Request(schema=Schema("text", names)))
    for row, line in enumerate(lines):
        cells, values = given.matrix[[row]], np.zeros(len(names))
        values[[label(given.names[j], line, "labels") for j in cells.indices]] = cells.data
        yield Answer(keys[line], np.arange(len(names)), values, table.place(line, "key"))


def applied(dataset: Dataset, keys: list[str], answers: list[Answer]) -> Labels:
    """A data set's labels, with the answers to its rows in place of what it had."""
    by_key: dict[str, list[Answer]] = {}
    for answer in answers:
        by_key.setdefault(answer.key, []).append(answer)
    rows = np.flatnonzero([key in by_key for key in keys])
    values = dataset.truth[rows].dense()
    for own, row in zip(values, rows, strict=True):
        for answer in by_key[keys[row]]:
            own[answer.labels] = answer.values
    source = np.arange(len(dataset))
    source[rows] = len(dataset) + np.arange(len(rows))
    return replace(dataset.truth, matrix=sparse.vstack([dataset.truth.matrix, sparse.csr_array(values)], "csr")[source])


def with_answers(splits: Splits, pool: Dataset | None, answers: list[Answer]) -> Splits:
    """Correct or fill in the training and validation labels, and train also on the answered rows of `pool`."""
    datasets = {name: dataset for name, dataset in splits.named().items() if name != "test"}
    keys = {name: row_keys(dataset) for name, dataset in datasets.items()}
    missing = {answer.key for answer in answers}.difference(*keys.values())
    if pool and missing:
        in_pool = objects(row_keys(pool))
        rows = np.flatnonzero([key in missing for key in in_pool])
        datasets["train"] = _extended(splits.train, pool[rows])
        keys["train"] += in_pool[rows].tolist()
        missing -= set(in_pool)
    advice = "were its id or input changed?" if pool else "name the file that it was picked from with data.input="
    for answer in answers:
        require(answer.key not in missing, f"{answer.place}: no row has the key {answer.key!r}; {advice}")
    log.info(f"took {len(answers):,} answers, which add {len(datasets['train']) - len(splits.train):,} training rows")
    return replace(
        splits, **{name: replace(own, labels=applied(own, keys[name], answers)) for name, own in datasets.items()}
    )


def _extended(train: Dataset, extra: Dataset) -> Dataset:
    unknown = sparse.csr_array(np.full((len(extra), len(train.truth.names)), np.nan, np.float32))
    labels = replace(train.truth, matrix=sparse.vstack([train.truth.matrix, unknown], "csr"))
    groups = None
    if train.groups is not None:
        log.warning(f"{extra.source}: data.group is not read from this file, so each added row is a group of its own")
        groups = np.concatenate([train.groups, objects(row_keys(extra))])
    ids = objects([*train.ids.tolist(), *extra.ids.tolist()])
    return Dataset(train.source, ids, joined(train.inputs, extra.inputs), labels, groups)
