"""The files that `mlx suggest` and `mlx audit` write, once a person has filled them in."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from mlx.base.errors import MlxError, listing, nearest, require
from mlx.base.storage import as_spreadsheet_text, existing
from mlx.datasets.dataset import Dataset, input_of, row_keys
from mlx.datasets.labels import Labels
from mlx.datasets.labels.changes import LabelChanges
from mlx.datasets.labels.space import LabelSpace, name_key
from mlx.datasets.loading import Splits, with_changed_labels, with_model_labels
from mlx.datasets.options import ReadOptions, Request, Schema
from mlx.datasets.parsing.label_columns import WORDS
from mlx.datasets.parsing.label_lists import read_label_lists
from mlx.datasets.parsing.table import Table, as_text, objects
from mlx.datasets.readers import read_table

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
        answered = list(_answers(read_sheet(path), names))
        require(answered, f"{path}: no line is answered; fill in its column 'answer' or 'labels'")
        answers += answered
    return answers


def read_sheet(path: str | Path) -> Table:
    try:
        return read_table(existing(path), Request(ReadOptions(id="key"), "input"))
    except MlxError as error:
        if isinstance(error.__cause__, UnicodeError):  # `data.encoding` is for the data, and not for what mlx writes.
            raise MlxError(f"{path}: is not UTF-8 text; save it as CSV UTF-8, or as xlsx") from error
        raise


def answered_lines(sheet: Table) -> np.ndarray:
    """Return the positions of the lines that have labels, in a sheet about whole rows."""
    cells = as_text(sheet.frame[sheet.columns.find("labels", "data.answers")])
    return np.flatnonzero(~cells.str.strip().isin(["", "?"]))


def answered_rows(rows: Dataset, sheets: Sequence[Table], schema: Schema, options: ReadOptions, advice: str) -> Dataset:
    """Return those of the unlabelled `rows` that these sheets answer, as rows to measure a model on.

    Args:
        advice: Ends the error for an answer about another row.
    """
    row_of_key, found = {key: row for row, key in enumerate(row_keys(rows))}, dict[int, Labels]()
    for sheet in sheets:
        require(
            len(lines := answered_lines(sheet)), f"{sheet.source}: no line is answered; fill in its column 'labels'"
        )
        answered = sheet.take(lines)
        given = read_label_lists(answered, sheet.columns.find("labels", "data.answers"), Request(schema=schema))
        keys = as_text(answered.frame[sheet.columns.find("key", "data.answers")]).str.strip()
        answered.refuse(keys, ~keys.isin(row_of_key), advice)
        found |= {row_of_key[key]: given[line : line + 1] for line, key in enumerate(keys)}
    names = list({name_key(name): name for own in found.values() for name in [*own.names, *schema.labels]}.values())
    labels = Labels.joined([own.aligned(names) for own in found.values()])
    dataset = replace(rows[np.array(list(found))], source=sheets[-1].source, labels=labels)
    dataset = with_changed_labels(dataset, Request(options, "test", schema))
    return with_model_labels(dataset, schema.label_space, options)


def _answers(table: Table, names: list[str]) -> Iterator[Answer]:
    def column(name: str) -> str:
        return table.columns.find(name, "data.answers")

    place_of = {name_key(form): place for place, name in enumerate(names) for form in (as_spreadsheet_text(name), name)}

    changes = LabelChanges(LabelSpace.of(names).former)

    def label(name: str, line: int, where: str) -> int:
        if name_key(name) not in place_of:
            problem = f"the training data has no label {name!r}; {nearest(name, names)}"
            raise MlxError(f"{table.place(line, where)}: {problem}")
        return place_of[name_key(name)]

    keys = as_text(table.frame[column("key")]).str.strip().tolist()
    if not table.columns.get("labels"):
        cells, asked = as_text(table.frame[column("answer")]).str.strip(), as_text(table.frame[column("label")])
        words = cells.str.lower()
        table.refuse(cells, ~words.isin(list(_ANSWERS)), "is not an answer; write yes or no, or leave it blank")
        for line, value in enumerate(words.map(_ANSWERS)):
            # A no to a label that has since been merged says nothing of the whole.
            if (name := changes(asked.iloc[line])) and (value > 0 or (value == 0 and name == asked.iloc[line])):
                columns = np.array([label(name, line, "label")])
                yield Answer(keys[line], columns, np.array([value]), table.place(line, "key"))
        return
    if not (lines := answered_lines(table).tolist()):
        return
    answered = replace(table, frame=table.frame.iloc[lines])
    given = changes.labels(read_label_lists(answered, column("labels"), Request(schema=Schema("text", names))))
    for row, line in enumerate(lines):
        cells, values = given.matrix[[row]], np.zeros(len(names))
        values[[label(given.names[j], line, "labels") for j in cells.indices]] = cells.data
        yield Answer(keys[line], np.arange(len(names)), values, table.place(line, "key"))


def match_answers(answers: list[Answer], keys: Iterable[str]) -> list[Answer]:
    """Match the answers to these row keys. One whose row has changed its id or position is matched by its input."""
    known, by_input = dict.fromkeys(keys), defaultdict(list)
    for key in filter(input_of, known):
        by_input[input_of(key)].append(key)
    return [
        replace(answer, key=key)
        for answer in answers
        for key in ([answer.key] if answer.key in known else by_input[input_of(answer.key)] or [answer.key])
    ]


def applied(labels: Labels, keys: list[str], answers: list[Answer]) -> Labels:
    """The labels of the rows with these keys, with the answers in place of what they had."""
    by_key = defaultdict(list)
    for answer in answers:
        by_key[answer.key].append(answer)
    rows = np.flatnonzero([key in by_key for key in keys])
    values = labels[rows].dense()
    for row_values, row in zip(values, rows, strict=True):
        for answer in by_key[keys[row]]:
            row_values[answer.labels] = answer.values
    source = np.arange(len(labels))
    source[rows] = len(labels) + np.arange(len(rows))
    return replace(labels, matrix=sparse.vstack([labels.matrix, sparse.csr_array(values)], "csr")[source])


def with_answers(splits: Splits, pools: list[Dataset], answers: list[Answer]) -> Splits:
    """Correct or fill in the splits' labels, and train also on the answered rows that only `pools` have."""
    datasets, given = splits.named(), len(answers)
    keys, in_pools = {name: row_keys(dataset) for name, dataset in datasets.items()}, list(map(row_keys, pools))
    answers = match_answers(answers, chain(*keys.values(), *in_pools))
    answered = {answer.key for answer in answers}
    missing = answered.difference(*keys.values())
    for pool, pool_keys in zip(pools, in_pools, strict=True):
        if rows := [row for row, key in enumerate(pool_keys) if key in missing]:
            datasets["train"] = _extended(datasets["train"], pool[np.array(rows)])
            keys["train"] += [pool_keys[row] for row in rows]
            missing -= set(pool_keys)
    advice = "add the file that it came from to data.pool=, with its inputs and columns as they were"
    for answer in answers:
        require(answer.key not in missing, f"{answer.place}: no row has the key {answer.key!r}; {advice}")
    log.info(f"took {given:,} answers, which add {len(datasets['train']) - len(splits.train):,} training rows")
    if splits.test and (tested := answered.intersection(keys["test"])):
        log.warning(f"{splits.test.source}: {len(tested):,} rows are tested on their answers, and not trained on")
    changes: dict[str, Any] = {
        name: replace(dataset, labels=applied(dataset.truth, keys[name], answers)) for name, dataset in datasets.items()
    }
    return replace(splits, **changes)


def _extended(train: Dataset, extra: Dataset) -> Dataset:
    names, added = train.truth.names, extra.labels or Labels.from_matrix([], np.empty((len(extra), 0)))
    if unknown := train.truth.space.unknown_names(added.names):
        log.warning(f"{extra.source}: left out labels that the training data lacks: {listing(sorted(unknown))}")
    labels = Labels.joined([train.truth, added.aligned(names)])
    groups = None
    if train.groups is not None:
        log.warning(f"{extra.source}: groups are not read from this file, so each added row is a group of its own")
        groups = np.concatenate([train.groups, objects(row_keys(extra))])
    ids = objects([*train.ids.tolist(), *extra.ids.tolist()])
    dates = None if train.dates is None else np.append(train.dates, np.full(len(extra), np.nan))
    weights = None if train.weights is None else np.append(train.weights, np.full(len(extra), train.weights.mean()))
    inputs = train.inputs.joined(extra.inputs)
    return replace(train, ids=ids, inputs=inputs, labels=labels, groups=groups, dates=dates, weights=weights)
