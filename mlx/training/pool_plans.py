"""What a run does with `data.pool`: the self-taught member alone where labels are few, and otherwise beside others."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mlx.base.components import Choice, Component
from mlx.base.errors import MlxError, listing, require
from mlx.base.hub import is_at_hand
from mlx.base.member_names import DESCRIBED, SELF_TAUGHT
from mlx.datasets import Images, Inputs, Texts
from mlx.members.architecture import Architecture, encoder_options
from mlx.members.folds import labelled_rows
from mlx.training import backbones
from mlx.training.member_choices import named_recipes
from mlx.training.options import Options
from mlx.training.plan import Plan
from mlx.training.rows import Rows
from mlx.training.warm_start import WITHOUT_KEEPING, WarmStart

log = logging.getLogger(__name__)

IMAGE_MODEL, IMAGE_OPERATIONS = "google/siglip-base-patch16-224", 35e9
_MOST_ROWS_ALONE, _USUAL_FOLDS, _MOST_WEIGHTS = 2000, 5, 3_000_000
# The scores are log-odds from the start, and a fixed cut does better than any that a few rows could give.
_THRESHOLDS_BY_ROWS = ([0, 400, 5000], [0.17, 0.2, 0.3])
_OPTIONS_OF_FROZEN = {"name", "max_length", "max_features", "image_size"}


def described_encoder(inputs: Inputs, labels: int, given: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return the choice of a frozen encoder that can also encode the labels' descriptions."""
    if inputs.kind == Images.kind:
        return {"_target_": "hf_vision", "name": IMAGE_MODEL, "frozen": True, **(given or {})}
    name = backbones.ladders(inputs)[Texts.kind][0].choice["name"]
    terms = int(np.clip(_MOST_WEIGHTS / labels, 2000, 30_000))
    return {"_target_": "paired", "name": name, "max_features": terms, **(given or {})}


def self_taught_alone(options: Options, rows: Rows, start: WarmStart | None) -> Plan | None:
    """Return the plan of a run that has too few labels for the usual members, or None for any other run."""
    goes_on = bool(start and list(start.recipes) == [SELF_TAUGHT] and not options.named_members)
    if not goes_on and (not _can_learn_from_pool(rows) or start):
        return None
    labelled, inputs = len(labelled_rows(rows.train)), (rows.pool or rows.train).inputs
    given = {setting: encoder_options(choice) for setting, choice in options.components.items()}
    encoder = given.pop("encoder", {}) | given.pop(inputs.encoder_setting, {})
    others = [setting for setting, choice in given.items() if choice and setting != "decision"]
    others += ["encoder"] * bool(encoder.keys() - _OPTIONS_OF_FROZEN and encoder.get("_target_") != "paired")
    others += ["preset"] * bool(options.preset) + ["members"] * bool(options.named_members or options.extra_members)
    if others and (goes_on or not labelled):
        reason = "the init model has no network" if goes_on else "no row has people's labels to train and judge it"
        raise MlxError(f"{listing(f'{name}=' for name in others)} cannot be used, since {reason}; encoder.name= can")
    if not goes_on and (others or labelled > _MOST_ROWS_ALONE):
        return None
    if start:
        architecture = Architecture.choose(inputs.kinds, **start.choices(options.components))
    else:
        encoder = described_encoder(inputs, len(rows.train.truth.names), encoder)
        if labelled and not (rows.pool and rows.pool.labels) and not is_at_hand(encoder["name"]):
            return None
        taught = labelled + (len(labelled_rows(rows.pool)) if rows.pool and rows.pool.labels else 0)
        architecture = Architecture.choose(inputs.kinds, encoder, decision=_rule(given.get("decision"), taught))
    rule = architecture.decision.build()
    rule.check(rows.train.truth.names)
    advice = "label some rows first, or say decision=fixed or decision=top_k"
    is_free = architecture.decision.name in ("fixed", "top_k")
    require(is_free or labelled or rows.val, f"decision={architecture.decision.name} is fitted on labels; {advice}")
    units = len(np.unique(rows.train.units[labelled_rows(rows.train)])) if labelled else 0
    folds = options.settings.folds or (start.model.folds if start and start.model.folds > 1 else _USUAL_FOLDS)
    return Plan(
        architecture,
        options.settings,
        options.seed,
        max(min(folds, units), 1),
        named_recipes([SELF_TAUGHT]),
        required=frozenset([SELF_TAUGHT]),
        start=start.model.id if start else None,
    )


def with_pool_member(plan: Plan, rows: Rows) -> Plan:
    """Return a usual plan with the self-taught member, which earns a share of the blend or is left out."""
    if not _can_learn_from_pool(rows) or DESCRIBED in plan.features:
        return plan
    if plan.kept_labels:
        problem = "data.pool_labels cannot be learned from, since the init model's members stay as they are"
        require(not (rows.pool and rows.pool.labels), f"{problem}; {WITHOUT_KEEPING}")
        log.info("only the answered rows of data.pool are learned from, since the init model stays as it is")
        return plan
    features = Architecture.choose(
        rows.train.inputs.kinds, described_encoder(rows.train.inputs, len(rows.train.truth.names))
    )
    members = plan.members | named_recipes([DESCRIBED])
    return replace(plan, members=members, features=plan.features | {DESCRIBED: [features]})


def _can_learn_from_pool(rows: Rows) -> bool:
    if not rows.pool or rows.pool.inputs.kind in (Texts.kind, Images.kind):
        return bool(rows.pool)
    problem = "data.pool is learned from only where each row is one text or one image"
    require(len(rows.train) and rows.pool.labels is None, problem)
    log.warning(f"{problem}; only its answered rows are used")
    return False


def _rule(given: dict[str, Any] | None, rows: int) -> Choice | Component:
    threshold = round(float(np.interp(rows, *_THRESHOLDS_BY_ROWS)), 2)
    is_fixed = not given or ("_target_" not in given and given.keys() <= {"threshold", "at_least_one"})
    return {"_target_": "fixed", "threshold": threshold, **(given or {})} if is_fixed else given or {}
