"""`mlx complete`: filling in the unknown labels of partly labelled rows."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mlx.base.components import Trust
from mlx.base.errors import MlxError, listing, require
from mlx.base.outputs import ROW_FORMATS, is_csv, output_file, write_jsonl, writing
from mlx.base.storage import write_csv
from mlx.datasets import Dataset, Labels
from mlx.datasets.labels.given import as_given, given_of
from mlx.datasets.labels.hierarchy import conformed_labels
from mlx.datasets.sources import Sources
from mlx.model import Model
from mlx.tasks.arguments import AnyModel, opened
from mlx.tasks.predict import given_column, warn_of_missing_links

log = logging.getLogger(__name__)


class Completed(NamedTuple):
    """Both [labels]. Known cells stand as they were in `values`; `probabilities` is NaN for them."""

    values: np.ndarray
    probabilities: np.ndarray


def complete(
    model: AnyModel,
    data: Any,
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    trust: Trust = (),
    **settings: Any,
) -> list[dict[str, Any]] | int:
    """Fill in the unknown labels of partly labelled rows, as `mlx complete` does.

    Args:
        model: A `Model`, a `Run`, or the folder of either.
        data: The rows, in any form that `mlx.train` takes, with a blank, "?" or NaN for each unknown label. Or
            `given=` names a column of the labels that are known.
        out: A .jsonl or .csv file to write the rows to.
        overwrite: Replace `out`, even if mlx did not write it or someone has changed it.
        trust: Your own classes that a saved model uses; see `mlx.load`.
        settings: Any `data.*` setting by its last name, for data that differs from the training data.

    Returns:
        `{"id", "labels", "scores", "filled"}` for each row. With `out`, the number of rows instead.

    Example:
        mlx.complete(run, "partial.csv", labels=["billing", "bug"], out="completed.csv")
    """
    model, sources = opened(complete, model, trust, {"input": data} | settings)
    if out:
        return complete_file(model, sources, out, overwrite)[1]
    return list(_Completion(model, sources).lines())


def completed_rows(model: Model, dataset: Dataset) -> Iterator[Completed]:
    """Yield each row with its unknown cells decided by the model's rule, in view of its known ones."""
    for rows in model.row_chunks(len(dataset)):
        truth = dataset.truth[rows].dense()
        prediction = model.prediction(model.checked_inputs(dataset.inputs[rows]), given_of(truth, model.label_space))
        unknown = np.isnan(truth)
        filled = np.where(unknown, prediction.chosen, truth), np.where(unknown, prediction.probabilities, np.nan)
        yield from map(Completed, *filled)


def complete_file(model: Model, sources: Sources, out: str | Path, overwrite: bool = False) -> tuple[int, int]:
    """Complete the "input" file into a .jsonl or .csv file. Return the numbers of cells filled in, and of rows."""
    path, completion = output_file(out, sources.protected_files(), ROW_FORMATS, overwrite), _Completion(model, sources)
    with writing(path, overwrite) as draft:
        if is_csv(path):
            cells = ([name, *(f"{value:g}" for value in row.values)] for name, row in completion.rows())
            write_csv(draft, [["id", *completion.names], *cells])
        else:
            write_jsonl(draft, completion.lines())
    return completion.dataset.truth.unknown.nnz, len(completion.dataset)


def _partly_labelled(model: Model, sources: Sources) -> Dataset:
    """The rows with their own known cells, and with those of any column that `data.given` names."""
    rows = sources.read("input", "partial", model.schema)
    if not sources.options.given:
        return rows
    given = as_given(given_column(rows, sources), model.label_space, len(rows))
    cells = np.zeros((len(rows), len(model.labels))) if given is None else given.toarray()
    values = np.where(cells == 0, np.nan, cells > 0)
    names = [*model.labels, *model.label_space.unknown_names(rows.truth.names)]
    if not np.isnan(own := rows.truth.aligned(names).dense()).any():
        log.warning(f"{rows.source}: its own labels leave nothing open, so only those of data.given count as known")
        return replace(rows, labels=Labels.from_matrix(model.labels, values))
    values = np.pad(values, ((0, 0), (0, len(names) - len(model.labels))), constant_values=np.nan)
    for row, label in np.argwhere(np.abs(np.sign(own) - values) > 0):
        raise MlxError(f"{rows.source}, id {rows.ids[row]}: data.given contradicts the row's own {names[label]!r}")
    return replace(rows, labels=Labels.from_matrix(names, np.where(np.isnan(own), values, own)))


class _Completion:
    """The rows of the "input" file. `names` are the model's labels, and then any others that the file has."""

    def __init__(self, model: Model, sources: Sources) -> None:
        problem = "the model scores only a shortlist, and cannot complete labels; mlx predict takes data.given="
        require(not model.shortlists, problem)
        given = _partly_labelled(model, sources)
        others = model.label_space.unknown_names(given.truth.names)
        self.model, self.names = model, np.array([*model.labels, *others], object)
        self.dataset = replace(given, labels=conformed_labels(given.truth, model.label_space, given.source))
        self.other_cells = given.truth.aligned(others).dense()
        if others:
            log.warning(
                f"{given.source}: the model does not know these labels, which stay as they are: {listing(others)}"
            )
        if not self.dataset.truth.unknown.nnz:
            log.warning(f"{given.source}: has no unknown label; mark one with a blank or ? in a label's own column")
        warn_of_missing_links(model)

    def rows(self) -> Iterator[tuple[str | int, Completed]]:
        completed = completed_rows(self.model, self.dataset)
        for name, row, others in zip(self.dataset.ids.tolist(), completed, self.other_cells, strict=True):
            yield name, row._replace(values=np.append(row.values, others))

    def lines(self) -> Iterator[dict[str, Any]]:
        labels = self.model.labels
        for name, row in self.rows():
            is_known = np.isnan(row.probabilities)
            scores = np.where(is_known, row.values[: len(labels)], row.probabilities).tolist()
            yield {
                "id": name,
                "labels": self.names[row.values > 0].tolist(),
                "scores": dict(zip(labels, scores, strict=True)),
                "filled": self.model.names(~is_known),
            }
