"""`mlx explain`: what in each row gave it its labels."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from mlx.base.components import Trust, as_list
from mlx.base.errors import require
from mlx.base.outputs import output_file, write_jsonl, writing
from mlx.datasets.sources import Sources
from mlx.model import Model
from mlx.model.explaining import explain_row, label_columns, shortened_line
from mlx.report.explanations import shown_explanations
from mlx.report.templates import write_page
from mlx.tasks.arguments import AnyModel, opened

log = logging.getLogger(__name__)

MOST_ROWS_ON_A_PAGE = 200


def explain(
    model: AnyModel,
    data: Any,
    *,
    labels: Sequence[str] | None = None,
    top: int = 5,
    rows: int | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    trust: Trust = (),
    **settings: Any,
) -> list[dict[str, Any]] | int:
    """Show which words, patches, stretches, instances or columns speak for each label, as `mlx explain` does.

    Args:
        model: A `Model`, a `Run`, or the folder of either.
        data: The rows, in any form that `mlx.train` takes.
        labels: The labels to explain. By default they are those that the row gets, or else its likeliest one.
        top: The most parts to give for a label.
        rows: Explain only this many rows. By default they are all, or 200 on a page.
        out: A .html or .jsonl file to write the explanations to.
        overwrite: Replace `out`, even if mlx did not write it or someone has changed it.
        trust: Your own classes that a saved model uses; see `mlx.load`.
        settings: Any `data.*` setting by its last name, for data that differs from the training data.

    Returns:
        For each row its `id`, and what `Model.explain` gives. With `out`, the number of rows instead.

    Example:
        mlx.explain("runs/tickets", "new.csv", out="why.html")
    """
    model, sources = opened(explain, model, trust, {"input": data} | settings)
    names = None if labels is None else as_list(labels)
    if out:
        return explain_file(model, sources, out, names, top, rows, overwrite=overwrite)
    _check_counts(top, rows)
    dataset = sources.read("input", "input", model.schema)
    lines = model.explain(dataset.inputs[:rows], names, top)
    return [{"id": name} | line for name, line in zip(dataset.ids[:rows].tolist(), lines, strict=True)]


def _check_counts(top: int, rows: int | None) -> None:
    require(top > 0 and (rows is None or (type(rows) is int and rows > 0)), "top and rows must be at least 1")


def explain_file(
    model: Model,
    sources: Sources,
    out: str | Path | None,
    labels: Sequence[str] | None = None,
    top: int = 5,
    rows: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    overwrite: bool = False,
) -> int:
    """Explain the first `rows` of the "input" file in a .html or .jsonl file, and return their number."""
    path = output_file(out, sources.protected_files(), (".html", ".jsonl"), overwrite)
    _check_counts(top, rows)
    columns, is_page = None if labels is None else label_columns(model, labels), path.suffix.lower() == ".html"
    dataset = sources.read("input", "input", model.schema)
    count = min(len(dataset), rows or (MOST_ROWS_ON_A_PAGE if is_page else len(dataset)))
    if count < len(dataset) and not rows:
        log.warning(f"the page shows the first {count} of {len(dataset):,} rows; say rows= for more, or write .jsonl")

    def lines() -> Iterator[dict[str, Any]]:
        for row, name in enumerate(dataset.ids[:count].tolist()):
            one = dataset.inputs[row : row + 1]
            line = explain_row(model, one, columns)
            yield {"id": name} | (
                line | {"shown": shown_explanations(one, line, top)} if is_page else shortened_line(line, top)
            )
            progress(row + 1, count)

    with writing(path, overwrite) as draft:
        if is_page:
            write_page(draft, "explanations.html", rows=list(lines()), source=dataset.source)
        else:
            write_jsonl(draft, lines())
    return count
