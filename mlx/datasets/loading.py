"""Reading a file as a data set, and holding later files to what the training file looked like."""

import gc
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mlx.base.errors import MlxError, NoFeatures, listing, require
from mlx.datasets.bag_tables import needs_whole_table, refuse_split_bags
from mlx.datasets.checks.leaks import refuse_unmarked_long_table, warn_of_leaks, without_giveaways
from mlx.datasets.dataset import Dataset
from mlx.datasets.from_table import dataset_from_table, input_requests, with_implied_settings
from mlx.datasets.implied_columns import with_text_columns
from mlx.datasets.labels.files import with_labels_from
from mlx.datasets.labels.hierarchy import conformed_labels
from mlx.datasets.labels.space import LabelSpace
from mlx.datasets.modalities.series import array_file
from mlx.datasets.options import ReadOptions, Request, Schema
from mlx.datasets.parsing.table import Table, as_text
from mlx.datasets.readers import format_of, mat, read_files, read_whole
from mlx.datasets.shards import Paths, expand
from mlx.datasets.structure import lacks_labels, structured

log = logging.getLogger(__name__)

Source = Paths | Table  # A table has the rows of a Python object; see `frames.as_table`.

_SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLIT_WORDS |= dict.fromkeys(["val", "valid", "validation", "dev"], "val")


def schema_of(dataset: Dataset) -> Schema:
    """Return what a model that trains on `dataset` remembers of its inputs and labels."""
    return dataset.inputs.schema(dataset.truth.space)


def read(
    path: Source,
    options: ReadOptions | None = None,
    role: str = "train",
    schema: Schema | None = None,
    labels: Source | None = None,
) -> Dataset:
    """Read a file, a folder, a glob or a list of them, in any format of docs/data.md.

    Args:
        role: "train", "val" or "test", which also picks the split of a file that has several; "input" for no labels.
        schema: The training data's, to which columns and labels are then matched by name.
        labels: The file or files that have the labels, if `path` does not.
    """
    return _read(path, Request(options or ReadOptions(), role, schema, labels_elsewhere=bool(labels)), labels)


def _read(path: Source, request: Request, labels: Source | None) -> Dataset:
    return _dataset(*_content(path, request), request, labels)


def _content(source: Source, request: Request) -> tuple[Table | Dataset, Path]:
    """What a source holds, and the folder that the paths in it start from."""
    if isinstance(source, Table):
        return source, Path()
    paths = expand(source)
    return read_whole(paths, request), paths[0].parent


def _dataset(content: Table | Dataset, folder: Path, request: Request, labels: Source | None) -> Dataset:
    if isinstance(content, Table):
        dataset = dataset_from_table(_own_split(content, request), folder, request)
    else:
        dataset = content
        for setting in ["split"] if labels else ["split", "long", "label_value"]:
            if request.role == "train" and getattr(request.options, setting) and request.needs(setting):
                raise MlxError(f"{dataset.source}: data.{setting} needs a table, which this format is not")
    if labels:
        of_labels = Request(request.options, request.role, request.schema and replace(request.schema, columns=[]))
        table, _ = _content(labels, Request(replace(request.options, format=None, text=None, image=None), "input"))
        if not isinstance(table, Table):
            raise MlxError(f"{table.source}: is not a table, which a file of labels must be")
        dataset = with_labels_from(dataset, table, of_labels)
    dataset = _conformed(dataset, request)
    require(len(dataset), f"{dataset.source}: none of its images can be read")
    has_labels = request.role == "partial" or dataset.labels is None or dataset.labels.names
    require(has_labels, f"{dataset.source}: no row has a label")
    return dataset


def _split_of_row(table: Table, request: Request) -> np.ndarray | None:
    """[rows] "train", "val" or "test", if `data.split` names a column of this table."""
    if not (name := request.options.split):
        return None
    table = with_implied_settings(table, request)[0]
    is_needed = request.role == "train" and request.needs("split")
    if not (column := table.columns.find(name, "data.split") if is_needed else table.columns.get(name)):
        return None
    cells = as_text(table.frame[column]).str.strip()
    splits = cells.str.lower().map(_SPLIT_WORDS)
    table.refuse(cells, splits.isna(), f"is not a split; write one of {listing(_SPLIT_WORDS, 12)}")
    refuse_split_bags(table, splits.to_numpy(object), request)
    return splits.to_numpy(object)


def _own_split(table: Table, request: Request) -> Table:
    """The rows of the request's role. A file for testing or validation that has only one split is taken whole."""
    if request.role not in ("train", "val", "test") or (splits := _split_of_row(table, request)) is None:
        return table
    if request.role != "train" and len(set(splits)) == 1:
        return table
    require(request.role in splits, f"{table.source}: has no {request.role} rows in column {request.options.split!r}")
    return replace(table.take(np.flatnonzero(splits == request.role)), source=f"{table.source} ({request.role} rows)")


def stream(path: Paths, options: ReadOptions, schema: Schema) -> Iterator[Dataset]:
    """Read inputs to predict on, a few thousand rows at a time where the format is a table."""
    request = Request(options, "input", schema)
    return (_conformed(part, request) for part in read_files(expand(path), request, needs_whole_table(request)))


def _conformed(dataset: Dataset, request: Request) -> Dataset:
    source, inputs, labels, schema = dataset.source, dataset.inputs, dataset.labels, request.schema
    for setting, found in {"group": dataset.groups, "date": dataset.dates}.items():
        is_asked = request.role == "train" and request.options.column(setting)
        require(not is_asked or found is not None, f"{source}: this format has no columns for data.{setting} to name")
    if schema:
        require(inputs.kind == schema.kind, f"{source}: holds {inputs.kind} inputs, but the model takes {schema.kind}")
        inputs = inputs.conformed(schema, source)
    elif len(asked := [reader.kind for reader, _ in input_requests(request).values()]) > 1:
        require(asked == inputs.kinds, f"{source}: this format has no columns to take several inputs from; use a table")
    if schema and schema.labels and labels is not None and request.role != "partial":
        if extra := schema.label_space.strangers(labels.names):
            require(
                len(extra) < len(labels.names),
                f"{source}: has none of the labels {listing(schema.labels)}, but {listing(extra)}",
            )
            others = labels.aligned(extra)
            if missed := [extra[label] for label in np.flatnonzero(others.positive_counts)]:
                log.warning(
                    f"{source}: has labels that the training data lacks, which count as missed: {listing(missed)}"
                )
                dataset = replace(dataset, other_labels=others.aligned(missed))
        if not labels.listed and (absent := labels.space.strangers(schema.label_space.leaves())):
            log.warning(f"{source}: has no column for these labels, which count as unknown: {listing(absent)}")
        labels = conformed_labels(labels, schema.labels, source)
    return readable_rows(
        replace(dataset, inputs=inputs, labels=labels), request.options.unreadable, request.in_training
    )


def readable_rows(dataset: Dataset, unreadable: Any, in_training: bool = False) -> Dataset:
    """Try the inputs now, as `Inputs.checked` does. `unreadable` is "fail" or "skip"."""
    inputs = dataset.inputs.checked(ReadOptions(unreadable=unreadable), in_training=in_training)
    if inputs is dataset.inputs:
        return dataset
    roles = dataset.roles | (inputs.column_roles("") if dataset.roles and len(inputs.each_input()) > 1 else {})
    return replace(dataset, inputs=inputs, roles=roles)[np.flatnonzero(inputs.present)]


@dataclass(frozen=True)
class Splits:
    """A run's rows. `text_columns` are those of the training table, if some were found that no setting names."""

    train: Dataset
    val: Dataset | None = None
    test: Dataset | None = None
    text_columns: list[str] | None = None

    def named(self) -> dict[str, Dataset]:
        return {name: dataset for name, dataset in vars(self).items() if isinstance(dataset, Dataset)}


def _files(source: Source) -> list[Path]:
    return [] if isinstance(source, Table) else expand(source)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Reading makes millions of objects that all stay, and searching them for garbage would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _training_rows(
    content: Table | Dataset, folder: Path, request: Request, labels: Source | None
) -> tuple[Dataset, ReadOptions]:
    """Also returns the options for the run's other files, with the texts and the group that were found in this one."""
    given = options = request.options
    finds_inputs = given.screens_data and not request.schema
    if finds_inputs and isinstance(content, Table):
        options = with_text_columns(content, given)
    try:
        training = _dataset(content, folder, replace(request, options=options), labels)
    except NoFeatures:
        if options.text == given.text:
            raise
        options = replace(options, features=None)  # The columns beside the texts were only ids.
        training = _dataset(content, folder, replace(request, options=options), labels)
    if given.screens_data and given.long is None and not given.label_value:
        refuse_unmarked_long_table(training)
    group = options.group or next(iter(training.roles.get("group", [])), None)
    is_row_id = not options.group and group in training.roles.get("id", [])  # Each file may count those from 1.
    return without_giveaways(training, given) if finds_inputs else training, replace(
        options, group=None if is_row_id else group
    )


@_collector_paused()
def read_splits(
    train: Source,
    val: Source | None,
    test: Source | None,
    options: ReadOptions,
    inherited: Schema | None = None,
    label_files: Mapping[str, Source | None] | None = None,
    keep_labels: bool | None = False,
) -> Splits:
    """Read a run's files, without the columns that would flatter its figures.

    Args:
        inherited: A model's schema, to which the inputs are held. The labels are still the training file's own.
        label_files: For "train", "val" and "test", the file that has its labels, where that is another one.
        keep_labels: The `inherited` labels all stay. Those that the training file lacks are unknown there. With
            None they stay if it lacks any.
    """
    label_files, paths = label_files or {}, _files(train)
    advice = "put all the rows in one table with a data.split column, or give each row's series as a file"
    require(
        not (array_file(options) and (val or test)),
        f"data.series={options.series} can go with one table only; {advice}",
    )
    may_skip_later = options.infers_types  # Not so in a run of release 0.1, which left such rows out beforehand.
    inputs_schema, labels_elsewhere = inherited and replace(inherited, labels=[]), bool(label_files.get("train"))
    request = Request(options, "train", inputs_schema, labels_elsewhere=labels_elsewhere, in_training=may_skip_later)
    content, folder = _content(train, request)
    training, options = _training_rows(content, folder, request, label_files.get("train"))
    text_columns = options.named("text") if options.text != request.options.text else None
    earlier = inherited.label_space if inherited else LabelSpace()
    if keep_labels is None:
        keep_labels = lacks_labels(training.truth, earlier)
    training = replace(training, labels=structured(training.truth, training.source, options, earlier, keep_labels))
    schema, others = schema_of(training), {}
    if not test and paths and format_of(paths[0], request) == "mat" and mat.has_test_split(paths[0]):
        test = paths[0]
    in_column = _split_of_row(content, request) if isinstance(content, Table) else None
    for role, path in (("val", val), ("test", test)):
        has_rows = in_column is not None and role in in_column
        if path and has_rows and (not paths or _files(path) != paths):
            log.warning(f"{content.source}: its {role} rows are left out, since data.{role} names other files")
        labels = label_files.get(role) or (None if path else label_files.get("train"))
        own = Request(
            options, role, schema, labels_elsewhere=bool(labels), in_training=may_skip_later and role == "val"
        )
        if path:
            others[role] = _read(path, own, labels)
        elif has_rows:
            others[role] = _dataset(content, folder, own, labels)
        else:
            require(not label_files.get(role), f"data.{role}_labels is set, but data.{role} is not")
    warn_of_leaks(training, list(others.values()))
    return Splits(training, others.get("val"), others.get("test"), text_columns)
