"""Reading a file as a data set, and holding later files to what the training file looked like."""

import gc
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from mlx.base.errors import MlxError, NoFeatures, listing, override, require
from mlx.datasets.checks.label_sets import refuse_differing_files
from mlx.datasets.checks.leaks import refuse_unmarked_long_table, warn_of_leaks, without_giveaways
from mlx.datasets.dataset import Dataset
from mlx.datasets.labels.changes import LabelChanges, unknown_before
from mlx.datasets.labels.hierarchy import conformed_labels
from mlx.datasets.labels.space import LabelSpace
from mlx.datasets.labels.structure import lacks_labels, structured
from mlx.datasets.labels.taxonomy import told_apart
from mlx.datasets.modalities.series import array_file
from mlx.datasets.modalities.text import Texts
from mlx.datasets.options import ReadOptions, Request, Schema
from mlx.datasets.parsing.table import Table
from mlx.datasets.readers import further_roles, read_content, streaming
from mlx.datasets.readers.content import Content, TableContent
from mlx.datasets.readers.from_table import input_requests
from mlx.datasets.readers.label_files import with_labels_from
from mlx.datasets.readers.shards import Paths, expand

log = logging.getLogger(__name__)

Source = Paths | Table  # A table has the rows of a Python object; see `frames.as_table`.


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
    request = Request(options or ReadOptions(), role, schema, labels_elsewhere=bool(labels))
    return _dataset(_content(path, request), request, labels)


def stream(path: Source, options: ReadOptions, schema: Schema) -> Iterator[Dataset]:
    """Read inputs to predict on, a few thousand rows at a time where the format allows."""
    request = Request(options, "input", schema)
    return iter([read(path, options, "input", schema)]) if isinstance(path, Table) else _streamed(expand(path), request)


def _streamed(paths: list[Path], request: Request) -> Iterator[Dataset]:
    first_row = 0
    for content in streaming.parts(paths, request):
        yield _conformed(content.dataset(request, first_row), request)
        first_row += len(content)


def _content(source: Source, request: Request) -> Content:
    return TableContent(source) if isinstance(source, Table) else read_content(expand(source), request)


def _dataset(content: Content, request: Request, labels: Source | None) -> Dataset:
    dataset = content.dataset(request)
    if labels:
        label_file = _content(labels, Request(replace(request.options, format=None, text=None, image=None), "input"))
        table = label_file.table("is not a table, which a file of labels must be")
        schema = request.schema and replace(request.schema, columns=[])
        dataset = with_labels_from(dataset, table, Request(request.options, request.role, schema))
    dataset = _conformed(with_changed_labels(dataset, request), request)
    require(len(dataset), f"{dataset.source}: none of its images can be read")
    has_labels = request.role == "partial" or dataset.labels is None or dataset.labels.names
    require(has_labels, f"{dataset.source}: no row has a label")
    return dataset


def with_changed_labels(dataset: Dataset, request: Request) -> Dataset:
    """Give the labels their present names, and make the new ones unknown in the files from before them."""
    if dataset.labels is None:
        return replace(dataset, files=None)
    options, former = request.options, request.schema.label_space.former if request.schema else {}
    changes = LabelChanges(former).then(options.label_map)
    labels = unknown_before(changes.labels(dataset.labels, dataset.files), options.new_labels or (), dataset.files)
    if options.settled_labels is not None:
        refuse_differing_files(labels, dataset.files, options.settled_labels)
    return replace(dataset, labels=labels, files=None, replaced_labels=changes.affected(dataset.labels.names))


def _conformed(dataset: Dataset, request: Request) -> Dataset:
    """Hold the rows to the request, and leave out the unreadable ones that may be skipped."""
    source, inputs, schema = dataset.source, dataset.inputs, request.schema
    for setting, found in {"group": dataset.groups, "date": dataset.dates}.items():
        is_asked = request.role == "train" and request.options.column(setting)
        require(not is_asked or found is not None, f"{source}: this format has no columns for data.{setting} to name")
    if schema:
        require(inputs.kind == schema.kind, f"{source}: holds {inputs.kind} inputs, but the model takes {schema.kind}")
        inputs = inputs.conformed(schema, source)
    elif len(asked := [reader.kind for reader, _ in input_requests(request).values()]) > 1:
        require(asked == inputs.kinds, f"{source}: this format has no columns to take several inputs from; use a table")
    if schema and schema.labels and dataset.labels is not None and request.role != "partial":
        dataset = with_model_labels(dataset, schema.label_space, request.options)
    checked = inputs.checked(ReadOptions(unreadable=request.options.unreadable), in_training=request.in_training)
    if checked is inputs:
        return replace(dataset, inputs=inputs)
    roles = dataset.roles | (checked.column_roles("") if dataset.roles and len(checked.each_input()) > 1 else {})
    return replace(dataset, inputs=checked, roles=roles)[np.flatnonzero(checked.present)]


def with_model_labels(dataset: Dataset, space: LabelSpace, options: ReadOptions) -> Dataset:
    source, labels, new = dataset.source, told_apart(dataset.truth, space, dataset.source), options.new_labels or []
    missed, replaced = [], list(dataset.replaced_labels)
    if extra := space.unknown_names(labels.names):
        if len(extra) == len(labels.names):
            advice = "if they were renamed, say data.label_map="
            raise MlxError(f"{source}: has none of the labels {listing(space)}, but {listing(extra)}; {advice}")
        others = labels.aligned(counted := LabelSpace(new).unknown_names(extra))
        replaced += LabelSpace(counted).unknown_names(extra)
        if missed := [counted[label] for label in np.flatnonzero(others.positive_counts)]:
            log.warning(f"{source}: has labels that the training data lacks, which count as missed: {listing(missed)}")
            dataset = replace(dataset, other_labels=others.aligned(missed))
    if not labels.listed and (absent := labels.space.unknown_names(space.leaves())):
        log.warning(f"{source}: has no column for these labels, which count as unknown: {listing(absent)}")
    labels, settled = unknown_before(conformed_labels(labels, space, source), new, None), options.settled_labels
    differing = [*missed, *compress(space, labels.positive_counts == 0)]
    doubtful = [] if settled is None else LabelSpace(settled).unknown_names(differing)
    return replace(dataset, labels=labels, doubtful_labels=doubtful, replaced_labels=replaced)


@dataclass(frozen=True)
class Splits:
    """A run's rows. `text_columns` are those of the training table, if some were found that no setting names.

    `pool` has rows without people's labels. A run that has only those has no training row.
    """

    train: Dataset
    val: Dataset | None = None
    test: Dataset | None = None
    text_columns: list[str] | None = None
    pool: Dataset | None = None

    def named(self) -> dict[str, Dataset]:
        """Return the rows that have people's labels, by split."""
        return {name: dataset for name in ("train", "val", "test") if (dataset := getattr(self, name)) is not None}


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


def _training_rows(content: Content, request: Request, labels: Source | None) -> tuple[Dataset, ReadOptions]:
    """Also returns the options for the run's other files, with the texts and the group that were found in this one."""
    given = request.options
    finds_inputs = given.screens_data and not request.schema
    options = content.with_text_columns(given) if finds_inputs else given
    try:
        training = _dataset(content, replace(request, options=options), labels)
    except NoFeatures:
        if options.text == given.text:
            raise
        options = replace(options, features=None)  # The columns beside the texts were only ids.
        training = _dataset(content, replace(request, options=options), labels)
    if given.screens_data and given.long is None and not given.label_value:
        refuse_unmarked_long_table(training)
    found_groups = training.roles.get("group", [])
    # Row ids are not passed on as groups, since each file may count them from 1.
    if not options.group and found_groups and found_groups[0] not in training.roles.get("id", []):
        options = replace(options, group=found_groups[0])
    return without_giveaways(training, given) if finds_inputs else training, options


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
    if array_file(options) and (val or test):
        advice = "put all the rows in one table with a data.split column, or give each row's series as a file"
        raise MlxError(f"data.series={options.series} can go with one table only; {advice}")
    may_skip_later = options.infers_types  # A checkpoint of format 1 left unreadable rows out before training.
    inputs_schema, train_labels = inherited and replace(inherited, labels=[]), label_files.get("train")
    changes = LabelChanges(inherited.label_space.former if inherited else {}).then(options.label_map)
    mapped_now, options = options.label_map or {}, replace(options, label_map=dict(changes.successors) or None)
    request = Request(options, "train", inputs_schema, labels_elsewhere=bool(train_labels), in_training=may_skip_later)
    content = _content(train, request)
    training, options = _training_rows(content, request, train_labels)
    text_columns = options.named("text") if options.text != request.options.text else None
    earlier = inherited.label_space if inherited else LabelSpace()
    retired = [name for name in training.replaced_labels if LabelChanges(mapped_now)(name) and not changes(name)]
    if retired:
        advice = f"{override('data.new_labels', retired)} brings them back"
        log.warning(f"{training.source}: has labels that the init model has retired, which are left out; {advice}")
    if not options.hierarchy:
        training = replace(training, labels=told_apart(training.truth, earlier, training.source))
    if keep_labels is None:
        keep_labels = lacks_labels(training.truth, earlier) or None
    has_text = Texts.kind in training.inputs.kinds
    labels = structured(training.truth, training.source, options, earlier, keep_labels, has_text)
    space = labels.space
    if keep_labels is None and options.screens_data and earlier and set(earlier) <= set(space):
        space = LabelSpace([*earlier, *earlier.unknown_names(space)], space.parents, space.descriptions, space.unlisted)
        labels = labels.aligned(space)
    space.former = changes.former_names(space)
    training = replace(training, labels=replace(labels, names=space))
    schema, others = schema_of(training), {}
    own = dict.fromkeys(further_roles(paths[0], request), paths[0]) if paths else {}
    val, test = val or own.get("val"), test or own.get("test")
    in_column = content.splits(request)
    for role, path in (("val", val), ("test", test)):
        has_rows = in_column is not None and role in in_column
        if not path and not has_rows:
            require(not label_files.get(role), f"data.{role}_labels is set, but data.{role} is not")
            continue
        if path and has_rows and (not paths or _files(path) != paths):
            log.warning(f"{content.source}: its {role} rows are left out, since data.{role} names other files")
        own_labels = label_files.get(role) or (None if path else train_labels)
        in_training = may_skip_later and role == "val"
        role_request = Request(options, role, schema, labels_elsewhere=bool(own_labels), in_training=in_training)
        others[role] = _dataset(_content(path, role_request) if path else content, role_request, own_labels)
    warn_of_leaks(training, list(others.values()))
    return Splits(training, others.get("val"), others.get("test"), text_columns)
