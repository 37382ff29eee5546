"""`mlx drift`: whether new rows differ from the training rows, and whether the model has decayed on them."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mlx.base.components import Trust
from mlx.base.errors import MlxError, listing, require
from mlx.base.ownership import is_unchanged
from mlx.base.storage import write_csv, write_json
from mlx.datasets import Dataset
from mlx.datasets.answers import answered_lines, answered_rows, read_sheet
from mlx.datasets.labels.space import name_key
from mlx.datasets.parsing.table import Table
from mlx.datasets.sources import Sources
from mlx.evaluation.decay import Quality
from mlx.evaluation.drift import shifts
from mlx.labelling.traffic import Traffic
from mlx.model import Model
from mlx.model.profile import Profile
from mlx.model.profile.tally import Tally
from mlx.model.relabelling import relabelled
from mlx.report.drift import Drift
from mlx.runs import folders, records
from mlx.tasks.arguments import AnyModel, opened
from mlx.tasks.suggest import questions_about_rows
from mlx.training.held_out_rows import unlearned_rows
from mlx.training.profiles import FEWEST_ROWS, FEWEST_VECTORS, profile_of

log = logging.getLogger(__name__)

FIGURES, PAGE, SAMPLE = "drift.json", "drift.html", "sample.csv"
USUAL_COUNT = 100


def drift(
    model: AnyModel,
    data: Any,
    *,
    by: str | None = None,
    count: int = USUAL_COUNT,
    out: str | Path | None = None,
    overwrite: bool = False,
    trust: Trust = (),
    **settings: Any,
) -> Drift:
    """Compare new rows with those that a model was trained on, as `mlx drift` does.

    Args:
        model: A `Model`, a `Run`, or the folder of either.
        data: The new rows, in any form that `mlx.train` takes. They need no labels.
        by: A column, for the findings of each of its values, or of each period if it holds dates.
        count: The rows of the random sample to label.
        out: A folder for drift.json, drift.html and sample.csv. By default nothing is written.
        overwrite: Replace the findings in `out`, even if someone has changed them. Answers are never replaced.
        trust: Your own classes that a saved model uses; see `mlx.load`.
        settings: Any `data.*` setting by its last name. `val=` gives labelled rows to compare with in place of the
            model's profile, and `answers=` the answered sample, if it is not in `out`.

    Returns:
        A `Drift`, which says whether the rows have `drifted`, and has a `table` of what moved.

    Example:
        found = mlx.drift("runs/tickets", december, by="channel")
        found.table[found.table["drifted"]]
    """
    model, sources = opened(drift, model, trust, {"input": data} | settings)
    return drift_files(model, sources, by, count, folders.output_folder(out) if out else None, overwrite)


def drift_files(
    model: Model,
    sources: Sources,
    by: str | None,
    count: int,
    folder: Path | None,
    overwrite: bool,
) -> Drift:
    require(count > 0, "count must be positive")
    own_sheet = _answered_sheet(folder / SAMPLE) if folder else None
    if folder:
        written = [FIGURES, PAGE, *([] if own_sheet else [SAMPLE])]
        folders.refuse_clashes(folder, written, overwrite, sources.protected_files())
    sheets = list(map(read_sheet, sources.answers)) or ([own_sheet] if own_sheet else [])
    model = relabelled(records.with_learned_rows(model), sources.options.label_map)
    profile, reference = _reference(model, sources)
    traffic = Traffic(model, profile, max(count, sum(len(sheet.frame) for sheet in sheets)))
    for rows in sources.segmented_by(by).stream(model.schema):
        traffic.add(rows)
    sample, strangest = traffic.sample.rows, traffic.strangest.rows
    if not (sample and strangest):
        raise MlxError(f"{sources.path('input')}: has no rows")

    def findings(tally: Tally, fixed_column: str | None = None) -> Drift:
        """A segment differs from the whole in the column that makes it one, which is no drift."""
        fired = {
            name: tally.fired[name] for name in model.labels if not model.shortlists or name in profile.decisions.fired
        }
        moved = shifts(profile, tally, traffic.word_columns)
        moved = [shift for shift in moved if not fixed_column or name_key(shift.column) != name_key(fixed_column)]
        return Drift(sample.source, reference, tally.rows, fired, moved, {}, [])

    found = replace(
        findings(traffic.whole),
        segments={name: findings(traffic.segments[name], by) for name in sorted(traffic.segments)},
        strangest=[
            {"id": strangest.ids[row], **strangest.inputs.preview(row)}
            for row in np.flatnonzero(traffic.strangest.values < -1).tolist()
        ],
        folder=folder,
        uncompared=[] if profile.embeddings else _inputs_without_traits(sample),
    )
    if found.uncompared:
        reason = f"that needs the embeddings of {FEWEST_VECTORS} held-out rows; data.val= can give them"
        log.warning(f"these inputs are not compared: {listing(found.uncompared)}, since {reason}")
    if sheets:
        advice = f"is not of the random sample of {sample.source}; for other rows, choose another out="
        answered = answered_rows(sample, sheets, model.schema, sources.options, advice)
        found = replace(found, quality=Quality.of(model, answered, profile.decisions.micro_f1))
    if folder:
        with folders.exclusive(folder), folders.publishing(folder, overwrite) as draft:
            write_json(draft / FIGURES, found.described())
            found.write_page(draft / PAGE)
            if not own_sheet:
                write_csv(draft / SAMPLE, questions_about_rows(model, sample[:count]))
        if own_sheet and count > max(len(own_sheet.frame), USUAL_COUNT):
            log.warning(f"{folder / SAMPLE}: has answers, so it stays; for a larger sample, choose another out=")
    return found


def _inputs_without_traits(rows: Dataset) -> list[str]:
    return [name for name, part in rows.inputs[:1].each_input().items() if not part.traits()]


def _answered_sheet(path: Path) -> Table | None:
    if not path.is_file() or is_unchanged(path):
        return None
    sheet = read_sheet(path)
    return sheet if sheet.columns.get("labels") and len(answered_lines(sheet)) else None


def _reference(model: Model, sources: Sources) -> tuple[Profile, str]:
    """The profile to compare with, and what it is of."""
    if not sources.paths["val"] or (sources.is_benchmark and model.profile):
        advice = "give labelled rows like its training rows, which it has not trained on, as data.val="
        if not model.profile:
            raise MlxError(f"the model has no profile, since it is of an earlier release or of few rows; {advice}")
        return model.profile, "the model's training rows"
    rows = unlearned_rows(sources.read("val", "val", model.schema), model.learned_rows, "compare with")
    if not (profile := profile_of(model, rows, rows)):
        raise MlxError(f"{rows.source}: needs {FEWEST_ROWS} different rows to be compared with")
    return profile.with_decisions(model.labels, model.prediction(rows.inputs), rows.truth), rows.source
