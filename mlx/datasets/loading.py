"""Reading a file as a data set, and holding later files to what the training file looked like."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mlx.datasets.dataset import Dataset, digests
from mlx.datasets.files import existing
from mlx.datasets.from_table import input_requests
from mlx.datasets.options import ReadOptions, Request, Schema
from mlx.datasets.readers import format_of, mat, read_parts
from mlx.errors import listing, require

log = logging.getLogger(__name__)


def schema_of(dataset: Dataset) -> Schema:
    """Return what a model that trains on `dataset` remembers of its inputs and labels."""
    return dataset.inputs.schema(dataset.truth.space)


def read(
    path: str | Path, options: ReadOptions | None = None, role: str = "train", schema: Schema | None = None
) -> Dataset:
    """Read a file or folder in any format of docs/data.md.

    Args:
        role: "train", "val" or "test", which also picks the split of a file that has two; "input" for no labels.
        schema: The training data's, to which columns and labels are then matched by name.
    """
    request = Request(options or ReadOptions(), role, schema)
    parts = list(read_parts(existing(path), request, whole=True))
    require(parts and len(parts[0]), f"{path}: has no rows")
    dataset = _conformed(parts[0], request)
    require(len(dataset), f"{path}: none of its images can be read")
    require(role == "partial" or dataset.labels is None or dataset.labels.names, f"{path}: no row has a label")
    return dataset


def stream(path: str | Path, options: ReadOptions, schema: Schema) -> Iterator[Dataset]:
    """Read inputs to predict on, a few thousand rows at a time where the format is a table."""
    request = Request(options, "input", schema)
    return (_conformed(part, request) for part in read_parts(existing(path), request, whole=False))


def _conformed(dataset: Dataset, request: Request) -> Dataset:
    source, inputs, labels, schema = dataset.source, dataset.inputs, dataset.labels, request.schema
    if request.role == "train" and request.options.group:
        require(dataset.groups is not None, f"{source}: this format has no columns for data.group to name")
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
            log.warning(f"{source}: has labels that the training data lacks, left out of all metrics: {listing(extra)}")
        if not labels.listed and (absent := labels.space.strangers(schema.labels)):
            log.warning(f"{source}: has no column for these labels, which count as unknown: {listing(absent)}")
        labels = labels.aligned(schema.labels)
    return readable_rows(replace(dataset, inputs=inputs, labels=labels), request.options.unreadable)


def readable_rows(dataset: Dataset, unreadable: Any) -> Dataset:
    """Try every input now, so that a bad one does not end a run halfway. `unreadable` is "fail" or "skip"."""
    inputs = dataset.inputs.checked(ReadOptions(unreadable=unreadable))
    if inputs is dataset.inputs:
        return dataset
    roles = dataset.roles | (inputs.column_roles("") if dataset.roles and len(inputs.kinds) > 1 else {})
    return replace(dataset, inputs=inputs, roles=roles)[np.flatnonzero(inputs.present)]


@dataclass(frozen=True)
class Splits:
    train: Dataset
    val: Dataset | None = None
    test: Dataset | None = None

    def named(self) -> dict[str, Dataset]:
        return {name: dataset for name, dataset in vars(self).items() if dataset is not None}


def read_splits(
    train: str, val: str | None, test: str | None, options: ReadOptions, inherited: Schema | None = None
) -> Splits:
    """Read a run's files, and warn of inputs that the training file shares with the others.

    With the schema `inherited` from a model, the inputs are held to it, but the labels are the training file's own.
    """
    training = read(train, options, "train", inherited and replace(inherited, labels=[]))
    schema = schema_of(training)
    if not test and format_of(existing(train), Request(options)) == "mat" and mat.has_test_split(existing(train)):
        test = train
    others = {role: read(path, options, role, schema) for role, path in (("val", val), ("test", test)) if path}
    warn_of_overlap(training, list(others.values()))
    return Splits(training, **others)


def warn_of_overlap(training: Dataset, others: list[Dataset], where: str = "the training data") -> None:
    seen = set(digests(training.inputs)) - {b""} if others else set()
    for dataset in others:
        if len(shared := np.flatnonzero([digest in seen for digest in digests(dataset.inputs)])):
            log.warning(
                f"{dataset.source}: {len(shared):,} of its {len(dataset):,} inputs also occur in {where}, "
                f"which flatters its metrics (ids {listing(dataset.ids[shared], most=3)})"
            )
