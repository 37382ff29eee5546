"""Why a row got its labels: a score for each of its words, patches, stretches, instances or columns."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit

from mlx.base.errors import nearest, require
from mlx.datasets import Inputs
from mlx.datasets.modalities.base import Part
from mlx.members.base import Evidence

if TYPE_CHECKING:
    from mlx.model import Model


def label_columns(model: "Model", names: Sequence[str]) -> list[int]:
    columns = model.label_space.positions(map(str, names)).tolist()
    for name, column in zip(names, columns, strict=True):
        require(column >= 0, f"the model has no label {name!r}; {nearest(str(name), model.labels)}")
    return columns


def explain_row(
    model: "Model", row: Inputs, columns: Sequence[int] | None, most_variants: float = np.inf
) -> dict[str, Any]:
    """Return a row's labels and, for each of `columns`, all its parts with the one that speaks most for it first.

    Args:
        row: The inputs of one row.
        columns: By default the labels that the row gets, or the likeliest one if it gets none.
        most_variants: If the model would have to score more changed copies of the row, there are no explanations.
    """
    prediction = model.prediction(row)
    chosen = prediction.labels[0][prediction.chosen[0]]
    if columns is None:
        ranked = prediction.labels[0][np.argsort(-prediction.logits[0], kind="stable")]
        columns = ranked[np.isin(ranked, chosen)].tolist() or [int(ranked[0])]
    logits, explanations = prediction.logits_of(list(columns))[0], {}
    if evidence := _of_member(model, row, columns) or _probed(model, row, columns, logits, most_variants):
        for column, logit, scores in zip(columns, logits.tolist(), evidence.scores.T, strict=True):
            order = np.argsort(-scores, kind="stable")
            parts = [evidence.parts[place] | {"score": round(float(scores[place]), 4)} for place in order]
            found = {"probability": float(expit(logit)), "method": evidence.method, "parts": parts}
            explanations[model.schema.labels[column]] = found
    return {"labels": [model.schema.labels[label] for label in np.sort(chosen)], "explanations": explanations}


def _of_member(model: "Model", row: Inputs, columns: Sequence[int]) -> Evidence | None:
    evidence = model.blend.evidence(row)
    return evidence and evidence._replace(scores=evidence.scores[:, list(columns)])


def _probed(
    model: "Model", row: Inputs, columns: Sequence[int], logits: np.ndarray, most_variants: float
) -> Evidence | None:
    """By the whole model's log-odds for changed copies of the row."""
    if not (probes := row.probes(0)) or not probes.parts:
        return Evidence("none", [], np.empty((0, len(columns))))
    if len(probes.variants) > most_variants:
        return None
    changed = model.prediction(probes.variants).logits_of(list(columns))
    scores = changed if probes.are_alone else logits - changed
    spread = scores if probes.spread is None else probes.spread @ scores
    return Evidence("each instance alone" if probes.are_alone else "occlusion", probes.parts, spread)


def shortened_line(line: dict[str, Any], top: int) -> dict[str, Any]:
    """Keep each label's `top` parts. An image's cells all stay as a `heat_map`, which is a list of rows of scores."""

    def shortened(found: dict[str, Any]) -> dict[str, Any]:
        cells: list[Part] = sorted(
            (part for part in found["parts"] if "box" in part), key=lambda part: part["box"][1::-1]
        )
        side = int(len(cells) ** 0.5)
        heat_map = {"heat_map": np.reshape([cell["score"] for cell in cells], (side, side)).tolist()} if cells else {}
        return found | {"parts": found["parts"][:top]} | heat_map

    return line | {"explanations": {label: shortened(found) for label, found in line["explanations"].items()}}
