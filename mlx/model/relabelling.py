"""A finished model with its labels renamed, merged or retired. Nothing is trained."""

import copy
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from mlx.base.components import Component
from mlx.base.errors import require
from mlx.base.label_map import LabelMap
from mlx.calibration import Calibration, CutRule, Decider, HeldOut, Scored
from mlx.datasets import LabelSpace
from mlx.datasets.labels.changes import LabelChanges
from mlx.datasets.labels.hierarchy import Hierarchy, parents_first
from mlx.members.merged_labels import MergedLabels
from mlx.model import Model, Support
from mlx.model.identity import derived_id

_MOST_SHIFT = 30.0  # In log-odds. A label that is never given has a cut beyond any score.


def relabelled(model: Model, label_map: Mapping[str, str | None] | None) -> Model:
    """Return the model with the changed labels. A merged one is given wherever one of its parts was."""
    changes = LabelChanges(label_map or {})
    if not changes.successors:
        return model
    space, columns = changes.space(model.label_space)
    require(space, "data.label_map retires every label of the model")
    parents_first(space.parents, "the hierarchy after data.label_map")
    renamed = replace(model, schema=replace(model.schema, labels=space))
    if not changes.affected(model.labels):
        return renamed
    decision = _with_new_names(model.architecture.decision, changes)
    renamed = replace(
        renamed,
        architecture=replace(model.architecture, decision=decision),
        decider=replace(model.decider, rule=decision.build().restore(model.rule.learned)),
        reading=model.reading.with_label_columns(changes.successors),
        profile=model.profile and model.profile.relabelled(model.labels, columns, space),
        id=derived_id(model.id, repr(sorted(changes.successors.items()))),
        folder=None,
    )
    return renamed if len(space) == len(columns) else _merged(renamed, space, columns)


def relabelled_scores(held_out: HeldOut, before: Model, after: Model) -> HeldOut:
    """Return raw scores of the model `before` as the model `after` would give them."""
    labels = LabelChanges(after.label_space.former).labels(held_out.labels).aligned(after.label_space)
    if len(after.labels) == len(before.labels):
        return HeldOut(held_out.scored, replace(held_out.labels, names=after.label_space))
    scores = after.blend.merges[-1].merged(torch.from_numpy(held_out.scores).to(after.blend.device))
    return HeldOut(Scored(scores.cpu().numpy()), labels)


def _with_new_names(decision: Component, changes: LabelChanges) -> Component:
    """Its options may have a value for each label, by name."""
    by_name = {
        option: {new: value for name, value in values.items() if (new := changes(str(name)))}
        for option, values in decision.options.items()
        if isinstance(values, dict)
    }
    return replace(decision, options=decision.options | by_name)


def _merged(model: Model, space: LabelSpace, columns: np.ndarray) -> Model:
    rule, old, support = model.rule, model.calibration, model.support
    obstacles = {
        "it scores only a shortlist of them": model.shortlists,
        "its scores are shares that add up to 1": old.distribution,
        f"decision={model.architecture.decision.name} has no threshold for each label; first give it another rule with "
        "mlx calibrate": rule.needs_sets or (rule.learned and not isinstance(rule, CutRule)),
    }
    for reason, applies in obstacles.items():
        require(not applies, f"this model's labels can be renamed, but not merged or retired, since {reason}")
    positives = np.array(support.positives)
    parts = [
        sorted(np.flatnonzero(columns == label).tolist(), key=lambda j: -positives[j]) for label in range(len(space))
    ]
    merge, cuts = MergedLabels(parts, model.blend.added), rule.learned.get("cuts", np.zeros(len(columns), np.float32))
    sources, is_merged = merge.sources.numpy(), np.array([len(own) > 1 for own in parts])
    leaders = sources[np.arange(len(parts)), cuts[sources].argmin(axis=1)]
    shift = (cuts[sources] - cuts[leaders, None]).clip(max=_MOST_SHIFT)
    merge.slope[is_merged] = torch.from_numpy(old.slope[sources][is_merged])
    merge.offset[is_merged] = torch.from_numpy((old.offset[sources] - shift)[is_merged])

    def of_all_parts(labels: object) -> list[int]:
        return np.flatnonzero(np.isin(sources, np.asarray(labels)).all(axis=1)).tolist()

    hierarchy = Hierarchy.of(space)
    slope, offset = np.where(is_merged, 1, old.slope[leaders]), np.where(is_merged, 0, old.offset[leaders])
    lift = 1.0 if old.first_hierarchy else old.lift
    calibration = Calibration(slope, offset, hierarchy=hierarchy, lift=lift, added=tuple(of_all_parts(old.added)))
    rule = copy.copy(rule).restore({name: values[..., leaders] for name, values in rule.learned.items()})
    links = model.decider.links  # A merged label has those of its commonest part.
    counts = [int(min(positives[own].sum(), support.rows)) for own in parts]
    return replace(
        model,
        blend=model.blend.with_merge(merge),
        decider=Decider(model.decider.weights, calibration, rule, links and links.remap(LabelMap.of(sources[:, 0]))),
        support=Support(
            support.rows, counts, *map(of_all_parts, (support.without_negatives, support.unseen, support.kept))
        ),
    )
