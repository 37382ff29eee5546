"""The JSON exports of Label Studio, Prodigy and SageMaker Ground Truth, as plain rows."""

import logging
from typing import Any

import numpy as np

from mlx.base.errors import listing, require
from mlx.datasets.options import Request
from mlx.datasets.parsing.annotators import report_settling, settled

log = logging.getLogger(__name__)

Record = tuple[int, dict[str, Any]]  # Its place in the file, and its fields.
MODEL_MARK = "labelled_by_model"  # The key in each line that `mlx label` writes.
_NOT_LABELS = {"text", "rating", "number", "datetime"}


def plain_records(records: list[Record], source: str, request: Request) -> list[Record]:
    first, paths = records[0][1], request.options.named("labels", "text")
    advice = "they cannot stand in for people's; train on them with data.pool= and data.pool_labels="
    require(MODEL_MARK not in first or not request.labelled, f"{source}: holds a model's labels, and {advice}")
    if isinstance(first.get("data"), dict) and isinstance(first.get("annotations"), list):
        names_raw_fields = any(path.startswith("annotations") for path in paths)
        return records if names_raw_fields else _label_studio(records, source, paths)
    is_prodigy = {"_input_hash", "_task_hash", "_view_id", "accept"} & first.keys()
    if request.labelled and is_prodigy and first.get("answer") in ("accept", "reject", "ignore"):
        return _prodigy(records, source)
    if jobs := {key for _, row in records for key in row if isinstance(row.get(f"{key}-metadata"), dict)}:
        return [(place, _ground_truth(row, jobs, f"{source}, line {place}")) for place, row in records]
    return records


def _label_studio(tasks: list[Record], source: str, paths: list[str]) -> list[Record]:
    """Each task's data, and a field for each control. Ground truth overrules; where others disagree, it is unknown."""
    controls: set[str] = set()
    rows, disputed = [], 0
    for place, task in tasks:
        annotations = [entry for entry in task.get("annotations") or [] if isinstance(entry, dict)]
        done = [entry for entry in annotations if not entry.get("was_cancelled")]
        done = [entry for entry in done if entry.get("ground_truth")] or done
        chosen = list(map(_chosen, done))
        fields = {
            control: settled([[name for other, name in sorted(pairs) if other == control] for pairs in chosen]) or {}
            for control in {control for pairs in chosen for control, _ in pairs}
        }
        disputed += sum(weight != 1 for field in fields.values() for weight in field.values())
        controls |= fields.keys()
        rows.append((place, task, fields if done else None))
    report_settling(source, disputed, sum(fields is None for _, _, fields in rows))

    def row(task: dict[str, Any], fields: dict[str, Any] | None) -> dict[str, Any]:
        data = task["data"] if isinstance(task.get("data"), dict) else {}
        nested = {"data": data} if any(path.startswith("data.") for path in paths) else {}
        labels = {name: None if fields is None else fields.get(name, []) for name in sorted(controls)}
        return {"id": task.get("id")} | data | nested | labels

    return [(place, row(task, fields)) for place, task, fields in rows]


def _chosen(annotation: dict[str, Any]) -> set[tuple[str, str]]:
    """(control, label) for each choice, taxonomy path, and label of a span or a region."""
    return {
        (str(result.get("from_name")), "/".join(map(str, name)) if isinstance(name, list) else str(name))
        for result in annotation.get("result") or []
        if isinstance(result, dict) and isinstance(result.get("value"), dict) and result.get("type") not in _NOT_LABELS
        for names in [result["value"].get(result.get("type"), result["value"].get("choices"))]
        if isinstance(names, list)
        for name in names
    }


def _prodigy(tasks: list[Record], source: str) -> list[Record]:
    """A choice counts only if it was accepted. In a yes-or-no question about one label, a rejection is a no."""
    kept = []
    for place, task in tasks:
        if isinstance(task.get("label"), str) and "accept" not in task and task.get("answer") != "ignore":
            kept.append((place, task | {"label": {task["label"]: float(task.get("answer") == "accept")}}))
        elif task.get("answer", "accept") == "accept":
            kept.append((place, task))
    if len(kept) < len(tasks):
        log.warning(f"{source}: left out {len(tasks) - len(kept):,} rows whose answer is ignore or reject")
    return kept


def _ground_truth(row: dict[str, Any], jobs: set[str], place: str) -> dict[str, Any]:
    """Each job's class ids give way to the names in its metadata. A job that failed leaves the row unknown."""
    row = dict(row)
    for job in jobs:
        metadata, value = row.pop(f"{job}-metadata", None) or {}, row.get(job)
        if value is None or "failure-reason" in metadata:
            row[job] = None
        elif isinstance(names := metadata.get("class-map"), dict):
            boxes = value.get("annotations", []) if isinstance(value, dict) else None
            ids = [box.get("class_id") for box in boxes] if boxes is not None else np.ravel(value).tolist()
            lacking = [class_id for class_id in ids if str(class_id) not in names]
            require(not lacking, f"{place}: the class-map of {job!r} lacks the ids {listing(lacking)}")
            row[job] = [names[str(class_id)] for class_id in ids]
        elif "class-name" in metadata:
            row[job] = [metadata["class-name"]]
    return row
