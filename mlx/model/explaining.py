"""Why a row got its labels: a score for each of its words, patches, stretches, instances or columns."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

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
    require(not model.shortlists, "the model scores only a shortlist, and cannot explain; see trainer.shortlist")
    prediction = model.prediction(row)
    logits, chosen = prediction.logits[0], np.flatnonzero(prediction.chosen[0])
    if columns is None:
        columns = sorted(chosen.tolist(), key=lambda column: -logits[column]) or [int(logits.argmax())]
    evidence = model.blend.evidence(row) or _probed(model, row, logits, most_variants)
    explanations = {
        model.labels[column]: {
            "probability": float(prediction.probabilities[0, column]),
            "method": evidence.method,
            "parts": [
                evidence.parts[place] | {"score": round(float(evidence.scores[place, column]), 4)}
                for place in np.argsort(-evidence.scores[:, column], kind="stable")
            ],
        }
        for column in (columns if evidence else [])
        if evidence
    }
    return {"labels": model.names(prediction.chosen[0]), "explanations": explanations}


def _probed(model: "Model", row: Inputs, logits: np.ndarray, most_variants: float) -> Evidence | None:
    """By the whole model's log-odds for changed copies of the row."""
    if not (probes := row.probes(0)) or not probes.parts:
        return Evidence("none", [], np.empty((0, len(logits))))
    if len(probes.variants) > most_variants:
        return None
    changed = model.prediction(probes.variants).logits
    scores = changed if probes.are_alone else logits - changed
    spread = scores if probes.spread is None else probes.spread @ scores
    return Evidence("each instance alone" if probes.are_alone else "occlusion", probes.parts, spread)


def shortened_line(line: dict[str, Any], top: int) -> dict[str, Any]:
    """Keep each label's `top` parts. An image's cells all stay as a `heat_map`, which is a list of rows of scores."""

    def shortened(found: dict[str, Any]) -> dict[str, Any]:
        cells: list[Part] = sorted((own for own in found["parts"] if "box" in own), key=lambda own: own["box"][1::-1])
        side = int(len(cells) ** 0.5)
        heat_map = {"heat_map": np.reshape([own["score"] for own in cells], (side, side)).tolist()} if cells else {}
        return found | {"parts": found["parts"][:top]} | heat_map

    return line | {"explanations": {label: shortened(found) for label, found in line["explanations"].items()}}
