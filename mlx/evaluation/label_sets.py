"""Rows whose labels plainly are not the model's, so that its figures on them would mislead."""

import numpy as np
from scipy import sparse

from mlx.base.errors import MlxError, listing, override
from mlx.datasets import Dataset
from mlx.datasets.checks.label_sets import AS_THEY_ARE, map_setting
from mlx.evaluation.intervals import Outcomes
from mlx.model import Model

_EXPECTED_HITS, _EXPECTED_HITS_BESIDE_ANOTHER, _LEARNED_FROM = 12, 3, 20
_FEWEST_ROWS, _MOST_OF_THE_ROWS, _NEARLY_ALL_ROWS = 8, 0.6, 0.8


def refuse_changed_labels(model: Model, rows: Dataset, outcomes: Outcomes) -> None:
    """A label that is merely absent or new is no sign. The model's own predictions tell whether it was changed."""
    names, count, prediction = outcomes.held_out.labels.names, len(model.labels), outcomes.prediction
    doubtful = outcomes.held_out.labels.space.positions(rows.doubtful_labels)
    if not len(doubtful):
        return
    absent, extra = doubtful[doubtful < count], doubtful[doubtful >= count]
    given = prediction.chosen.astype(np.float32)
    expected = sparse.csr_array(prediction.matrix(given * prediction.probabilities, len(names))).sum(axis=0)
    given, true = sparse.csr_array(prediction.matrix(given, len(names))), outcomes.positive
    successors: dict[str, str | None] = {}
    # The rows of a label that the model lacks get one label that they do not have: that is its other name.
    for label in extra[true.sum(axis=0)[extra] >= _EXPECTED_HITS_BESIDE_ANOTHER]:
        own = true[:, [label]].nonzero()[0]
        shares = _instead(given[own], true[own])
        is_absent = (other := int(shares.argmax())) in absent
        if shares[other] >= (_MOST_OF_THE_ROWS if is_absent else _NEARLY_ALL_ROWS) and (
            is_absent or len(own) >= _FEWEST_ROWS
        ):
            successors[names[label]] = names[other]
    vanished = []
    for label in absent[expected[absent] >= _EXPECTED_HITS_BESIDE_ANOTHER]:
        own = given[:, [label]].nonzero()[0]
        shares = _instead(true[own], given[own])
        is_plain = expected[label] >= _EXPECTED_HITS and model.support.positives[label] >= _LEARNED_FROM
        taken_for_it = [name for name, other in successors.items() if other == names[label]]
        if len(taken_for_it) > 1:  # The model has them merged.
            continue
        if shares[other := int(shares.argmax())] >= _MOST_OF_THE_ROWS and (is_plain or other in extra):
            successors = {old: new for old, new in successors.items() if old not in taken_for_it}
            successors[names[label]] = names[other]
        elif is_plain and not taken_for_it and outcomes.wrong[:, [label]].nnz:
            vanished.append(names[label])
    if successors or vanished:
        raise MlxError(f"{rows.source}: its labels differ from the model's. {_advice(successors, vanished)}")


def _instead(marked: sparse.csr_array, others: sparse.csr_array) -> np.ndarray:
    """For each label, the share that is `marked` of the rows where it is not among the `others`."""
    return (marked > others).sum(axis=0) / (marked.shape[0] - others.sum(axis=0) + 1)


def _advice(successors: dict[str, str | None], vanished: list[str]) -> str:
    pairs = listing(f"{old!r} and {new!r}" for old, new in successors.items())
    changed = f"The same rows go by {pairs}; if those were renamed or merged, say {map_setting(successors)}. "
    lacking = (
        f"No row has {listing(map(repr, vanished))}, which the model often finds in it. If the file is from before "
        f"that, say {override('data.new_labels', vanished)}. "
        f"If that was retired, say {map_setting(dict.fromkeys(vanished))}. "
    )
    return changed * bool(successors) + lacking * bool(vanished) + AS_THEY_ARE
