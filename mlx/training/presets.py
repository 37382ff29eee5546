"""The presets, which choose members and features: the default by the data, and `best` also by the time allowed."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mlx.base.components import Choice, Component
from mlx.base.errors import require
from mlx.base.hardware import pick_device
from mlx.base.member_names import DESCRIBED, FINE_TUNED, FROZEN, LABEL_TREE, MAIN_NETWORK, NGRAMS
from mlx.datasets import Features, Images, Labels, Texts
from mlx.datasets.modalities import modality
from mlx.heads.base import has_many_labels
from mlx.members.architecture import Architecture
from mlx.members.budget import enough_limit
from mlx.members.features import MemberRecipe
from mlx.training import backbones
from mlx.training.backbones import Reading
from mlx.training.default_backbones import climbs_on_images, image_sizes
from mlx.training.plan import Sizes
from mlx.training.pool_plans import IMAGE_OPERATIONS, described_encoder
from mlx.training.problem import Problem

USUAL_MINUTES = 60  # What the pretrained members are sized for, where trainer.minutes is not given.
_SHARE_FOR_BASE = 0.1  # Of the time. The largest backbones also make every prediction slower.
_SHARE_FOR_SHARP_IMAGES = 0.2  # Of the time, for one pass over images that could also be smaller.
_SHARE_FOR_NAMES = 0.7  # Of the time, at the nominal speed, which is far below that of a pass without gradients.
_MOST_SPEED_UP = 3  # How much quicker than nominal a machine may be.
_FEWEST_ROWS_SEEN = 3000  # Fine-tuning for fewer than about a hundred steps does not pay.
_MOST_NGRAM_WEIGHTS = 6_000_000
_MOST_TREE_TERMS = 200_000
_MOST_ROWS_FOR_EXTRAS = 20_000
_MOST_LABELS_FOR_TREES = 100
_FEWER_TOKENS = [128, 64]  # With many labels, the embedding of a text's opening is worth far more than none.
# Options of the run's encoder that describe the data, and so hold for a preset's backbones too.
INHERITED_OPTIONS = ("augment", "transform", "bands", "image_size", "max_length", "windows")


def default_members(problem: Problem, has_label_tree: bool = False) -> list[Choice]:
    """Return the main network, a linear model if the features are sparse, and `names` if the labels are described."""
    members: list[Choice] = [MAIN_NETWORK, *_linear_model(problem, has_label_tree)]
    return [*members, "names"] if problem.labels.space.descriptions else members


def members_on_pretrained_vectors(problem: Problem) -> list[Choice]:
    """Return the kernel for images that go through a cached transformer. It is better than a network at rare labels."""
    architecture, loss = problem.architecture, problem.architecture.loss
    is_frozen = architecture.encoder.name == "hf_vision" and architecture.encoder.options["frozen"]
    is_alone = problem.shortlist or (loss and loss.build().is_distribution) or architecture.of_bags
    return ["kernel"] if (is_frozen or climbs_on_images(architecture)) and not is_alone else []


def _linear_model(problem: Problem, has_label_tree: bool = False) -> list[Choice]:
    if not problem.sparse_columns:
        return []
    return [LABEL_TREE if has_label_tree or problem.needs_label_tree else "linear"]


class Best:
    """The members that suit the data, cheapest first. docs/best.md says which and why.

    Args:
        text_model, image_model: The pretrained model to use, frozen and fine-tuned, in place of the preset's choice.
    """

    def __init__(self, text_model: str | None = None, image_model: str | None = None) -> None:
        self.models = {kind: name for kind, name in {"text": text_model, "image": image_model}.items() if name}

    def sizes(self, problem: Problem, members: Mapping[str, MemberRecipe] | None, needs_network: bool = False) -> Sizes:
        """Size the backbones, and choose the folds.

        Args:
            members: Those that are fixed already, by `members=` or by the init model.
            needs_network: A setting is for the main network.
        """
        train, val, architecture, settings = problem.train, problem.val, problem.architecture, problem.settings
        named = None if members is None else {*members, *(recipe.features for recipe in members.values())}
        for kind in self.models:
            require(kind in train.inputs.kinds, f"preset.{kind}_model is set, but the data has no {kind}")
        seconds = 0.85 * 60 * (settings.minutes or USUAL_MINUTES)
        rows, val_rows = len(train), len(val or ())
        all_rows, speed = (
            rows + val_rows + problem.test_rows,
            backbones.operations_per_second(pick_device(settings.device)),
        )
        is_shortlisted = bool(problem.shortlist)
        readings = [Reading(count) for count in backbones.window_counts(train.inputs)]
        readings += [Reading(1, length) for length in _FEWER_TOKENS] if is_shortlisted else []
        if Images.kind in train.inputs.kinds and Images.kind not in self.models:
            sides = image_sizes(train.inputs)
            readings = [replace(reading, image_size=side) for reading in readings for side in sides]
        for reading in readings:
            ladders = backbones.ladders(train.inputs, reading)
            # A model of the user's is taken to be a small one.
            costs = {
                size: sum(steps[1 if kind in self.models else index].operations for kind, steps in ladders.items())
                / speed
                for index, size in enumerate(backbones.SIZES)
            }
            is_sharp = reading.image_size and reading.image_size > sides[-1]
            if costs["small"] * all_rows <= (_SHARE_FOR_SHARP_IMAGES if is_sharp else 0.8) * seconds:
                break
        found = Sizes(windows=reading.windows, tokens=reading.tokens, image_size=reading.image_size, climbs=True)

        cost_of_names = IMAGE_OPERATIONS * all_rows / speed
        knows_names = train.inputs.kind == Images.kind and any(train.truth.space.texts()) and not self.models
        if knows_names and named is None and not is_shortlisted and cost_of_names <= _SHARE_FOR_NAMES * seconds:
            found = replace(found, described=True)

        def largest(row_passes: float, seconds: float) -> str | None:
            shares = {size: _SHARE_FOR_BASE if size == "base" else 1 for size in costs}
            fitting = [size for size, cost in costs.items() if cost * row_passes <= shares[size] * seconds]
            return fitting[-1] if ladders and fitting else None

        def with_any_chance(row_passes: float, seconds: float) -> str | None:
            """The speed is a cautious guess. Under a limit, the clock ends a member that turns out to be too slow."""
            is_worth_trying = settings.minutes and largest(row_passes, _MOST_SPEED_UP * seconds)
            return largest(row_passes, seconds) or ("tiny" if is_worth_trying else None)

        frozen = with_any_chance(all_rows, 0.8 * seconds) or ("tiny" if FROZEN in (named or ()) else None)
        frozen_seconds = costs[frozen] * all_rows if frozen and (named is None or FROZEN in named) else 0
        # On many rows, fine-tuning gains far more in the same time, so the frozen members get only what it leaves.
        is_frozen_last = named is None and rows > _MOST_ROWS_FOR_EXTRAS and Texts.kind in ladders
        seconds -= 0 if is_frozen_last else frozen_seconds / (_MOST_SPEED_UP if settings.minutes else 1)
        is_slow = not problem.encoder.trains_quickly
        needs_folds = problem.has_few_rows
        folds = settings.folds or (3 if needs_folds else 1)
        is_alone = (
            is_shortlisted
            or has_many_labels(len(train.truth.names))
            or (architecture.loss and architecture.loss.build().is_distribution)
        )
        is_wanted = needs_network or is_alone or _is_users_choice(architecture)
        own_network = is_slow and bool(is_wanted if named is None else MAIN_NETWORK in named)
        if is_alone or (own_network if named is None else FINE_TUNED not in named):
            return replace(found, frozen=frozen, folds=folds if own_network else None, own_network=own_network)
        # Training on a row takes three passes' work. Every epoch also scores the held-out rows.
        epoch = 3 * rows * max(folds - 1, 1) + folds * val_rows + rows * (1 if folds > 1 else 0 if val else 0.2)
        closing, wanted = folds * (val_rows + problem.test_rows), settings.epochs or int(np.clip(30_000 / rows, 3, 20))
        fewest = min(max(1 if rows > _MOST_ROWS_FOR_EXTRAS else 2, _FEWEST_ROWS_SEEN / rows), wanted)
        top_epoch = epoch * max((steps[0].top_share for steps in ladders.values()), default=1)
        size = with_any_chance(rows + fewest * top_epoch + closing, seconds) or ("tiny" if named and ladders else None)
        if not size:
            return replace(found, frozen=frozen)
        size = "small" if size == "base" and largest(wanted * epoch + closing, seconds) != "base" else size
        spare = seconds - costs[size] * (rows + fewest * top_epoch + closing)
        if is_frozen_last:
            frozen, spare = (frozen, spare - frozen_seconds) if 2 * frozen_seconds < spare else (None, spare)
        epochs = max(0, math.floor(spare / costs[size] / epoch))
        return replace(found, frozen=frozen, fine_tuned=size, folds=folds, epochs=epochs, own_network=own_network)

    def main_architecture(self, architecture: Architecture, sizes: Sizes) -> Architecture:
        """Return the architecture with `image_model` in place of a default one, which would be fetched in vain."""
        if sizes.own_network or Images.kind not in self.models or _is_users_choice(architecture):
            return architecture
        options = {"name": self.models[Images.kind]} | _inherited_options(architecture, Images.kind)
        encoder = Architecture.choose(Images.kind, options).encoder
        if architecture.input_encoders:
            return replace(architecture, input_encoders=architecture.input_encoders | {Images.kind: encoder})
        return replace(architecture, encoder=encoder)

    def members(self, problem: Problem, sizes: Sizes) -> list[Choice]:
        """Return the members that suit the problem, in the order in which to fit them."""
        if problem.shortlist or sizes.label_tree:
            return _shortlisting_members(problem, sizes)
        has_text, is_quick = Texts.kind in problem.train.inputs.kinds, problem.encoder.trains_quickly
        members: list[Choice] = [MAIN_NETWORK, *_linear_model(problem)] if is_quick else []
        if has_text:
            members += [NGRAMS, f"{NGRAMS}_keywords"]
            if problem.labels.space.descriptions and not sizes.frozen:
                members.append(f"{NGRAMS}_names")
        if is_quick:
            members += _table_members(problem) + _further_heads(problem, sizes)
        if sizes.frozen:
            members += _on_one_front(_frozen_members(problem, sizes), problem, sizes)
        members += [DESCRIBED] * sizes.described
        if sizes.fine_tuned:
            is_one_text = has_text and sizes.windows == 1 and not problem.architecture.of_bags
            members.append({"_target_": f"{FINE_TUNED}_{'linear' if is_one_text else 'instance'}", "name": FINE_TUNED})
        elif not is_quick and (sizes.own_network or not sizes.frozen):
            members.append(MAIN_NETWORK)
        return members

    def passed_over(self, problem: Problem, sizes: Sizes) -> dict[str, str]:
        """Return the pretrained members that there is no time for, each with that reason."""
        is_lacking = {
            FROZEN: not sizes.frozen,
            FINE_TUNED: not sizes.fine_tuned and problem.encoder.trains_quickly and not problem.shortlist,
        }
        lacking = [name for name, lacks in is_lacking.items() if lacks and backbones.ladders(problem.train.inputs)]
        minutes, reasons = problem.settings.minutes or USUAL_MINUTES, {}
        for name in lacking:
            limits = (math.ceil(minutes * 2 ** (step / 2)) for step in range(1, 30))
            enough = next((limit for limit in limits if self._fits(name, problem, limit)), None)
            advice = enough_limit(enough) if enough else "no time limit would let it in"
            reasons[name] = f"it would take over {minutes:g} minutes here; {advice}"
        return reasons

    def _fits(self, name: str, problem: Problem, minutes: float) -> bool:
        """Whether there is time for the frozen or the fine-tuned members, without counting on a quick machine."""
        settings = replace(problem.settings, minutes=minutes / _MOST_SPEED_UP)
        return bool(getattr(self.sizes(replace(problem, settings=settings), None), name))

    def features(self, problem: Problem, name: str, sizes: Sizes) -> list[Architecture]:
        """Return the architecture of the features with this name, and then one for each smaller backbone."""
        inputs = problem.train.inputs
        if name == NGRAMS:
            require(Texts.kind in inputs.kinds, f"members: {name} needs texts among the inputs")
            terms = int(np.clip(_MOST_NGRAM_WEIGHTS / len(problem.labels.names), 2_000, 50_000))
            ngrams = {"_target_": "tfidf", "characters": True, "max_features": terms}
            if problem.shortlist:
                ngrams |= {"max_features": _MOST_TREE_TERMS, "hidden": 1, "linear": 0}
            return [architecture_of(problem.train.inputs.kinds, problem.architecture, {Texts.kind: ngrams})]
        if name == DESCRIBED:
            require(inputs.kind in (Texts.kind, Images.kind), f"members: {name} needs one text or one image a row")
            model = {"name": self.models[inputs.kind]} if inputs.kind in self.models else {}
            return [Architecture.choose(inputs.kinds, described_encoder(inputs, len(problem.labels.names), model))]
        reading, choices = Reading(sizes.windows, sizes.tokens, sizes.image_size), []
        ladders = backbones.ladders(inputs, reading, to_fine_tune=name == FINE_TUNED and sizes.climbs)
        training = {"frozen": name == FROZEN} | (
            {"train_blocks": "auto"} if name == FINE_TUNED and sizes.climbs else {}
        )
        require(ladders, f"members: {name} needs texts or images among the inputs")
        largest = backbones.SIZES.index((sizes.frozen if name == FROZEN else sizes.fine_tuned) or "tiny")
        for size in range(largest, -1, -1):
            by_kind = {
                kind: self._choice(kind, steps[size].choice)
                | training
                | _inherited_options(problem.architecture, kind, self.models.get(kind))
                for kind, steps in ladders.items()
            }
            if by_kind not in choices:
                choices.append(by_kind)
        return [architecture_of(inputs.kinds, problem.architecture, by_kind) for by_kind in choices]

    def _choice(self, kind: str, usual: dict[str, Any]) -> dict[str, Any]:
        if kind not in self.models:
            return usual
        return {name: value for name, value in usual.items() if name != "_target_"} | {"name": self.models[kind]}


def _tables(problem: Problem) -> list[str]:
    return [name for name, part in problem.train.inputs.each_input().items() if part.kind == Features.kind]


def _trees(problem: Problem, target: str, **options: int) -> list[Choice]:
    if not _tables(problem) or len(problem.labels.names) > _MOST_LABELS_FOR_TREES:
        return []
    on_tables = {"inputs": _tables(problem)} if problem.architecture.input_encoders else {}
    return [{"_target_": target, **on_tables, **options}]


def _table_members(problem: Problem) -> list[Choice]:
    if not _tables(problem):
        return []
    if not problem.sparse_columns:
        plain_kernel = {"_target_": "kernel", "name": "plain_kernel", "ramps": 0}
        return ["kernel", plain_kernel, "neighbours", *_trees(problem, "trees")]
    keywords = [] if Texts.kind in problem.train.inputs.kinds else ["keywords"]
    return [
        *keywords,
        "kernel",
        *_trees(problem, "trees", trees=100, depth=32),
    ]  # On sparse features, they grow slowly.


def _further_heads(problem: Problem, sizes: Sizes) -> list[Choice]:
    is_affordable = len(problem.train) <= _MOST_ROWS_FOR_EXTRAS and problem.encoder.can_be_shared
    if not is_affordable or (sizes.frozen and not _tables(problem)):
        return []
    labels, is_sparse = problem.labels, bool(problem.sparse_columns)
    suits = {
        "conditional": bool(labels.space.parents),
        "glocal": _lacks_many_labels(labels),
        "cocoa": is_sparse and np.median(labels.priors()) < 0.1 and 3 <= len(labels.names) <= 64,
        "per_label": not is_sparse and len(labels.names) <= 32,
    }
    return [head for head, is_suited in suits.items() if is_suited and head != problem.architecture.head.name]


def _frozen_members(problem: Problem, sizes: Sizes) -> list[Choice]:
    inputs, labels, kinds = problem.train.inputs.each_input(), problem.labels, set(problem.train.inputs.kinds)
    members: list[Choice] = [f"{FROZEN}_kernel"]
    if Texts.kind in kinds or labels.space.descriptions:
        members.append(f"{FROZEN}_names")
    for number, (name, part) in enumerate(inputs.items() if len(inputs) > 1 else (), start=1):
        if part.kind != Features.kind:
            title = f"{FROZEN}_kernel_{name if re.fullmatch(r'[a-zA-Z]+', name) else number}"
            members.append({"_target_": f"{FROZEN}_kernel", "name": title, "inputs": [name]})
    if len(problem.train) <= _MOST_ROWS_FOR_EXTRAS or not sizes.fine_tuned:
        suits = {
            "conditional": bool(labels.space.parents),
            "glocal": _lacks_many_labels(labels) or (kinds == {Texts.kind} and 3 <= len(labels.names) <= 1000),
            "seq2seq": kinds == {Texts.kind} and len(labels.names) <= 50,
        }
        members += [FROZEN, *(f"{FROZEN}_{head}" for head, is_suited in suits.items() if is_suited)]
    return members if problem.encoder.trains_quickly else members + _trees(problem, f"{FROZEN}_trees")


def _on_one_front(members: list[Choice], problem: Problem, sizes: Sizes) -> list[Choice]:
    """Move the frozen members to the fine-tuned features if that spares a pass, since those keep the pretrained top."""
    kind = problem.train.inputs.kind
    is_same = sizes.frozen == sizes.fine_tuned and (kind == Images.kind or sizes.frozen != "base")
    names = [str(choice["_target_"] if isinstance(choice, Mapping) else choice) for choice in members]
    if kind == Images.kind:  # The first stage of fine-tuning is that member.
        names = [name for name in names if name != FROZEN]
    movable = {f"{FROZEN}_{learner}" for learner in ("kernel", "trees", *(["names"] if kind == Texts.kind else []))}
    is_plain = kind in (Images.kind, Texts.kind) and sizes.windows == 1
    if not (sizes.climbs and is_same and is_plain and movable.issuperset(names)):
        return members
    return [{"_target_": name.replace(FROZEN, FINE_TUNED), "name": name} for name in names]


def _shortlisting_members(problem: Problem, sizes: Sizes) -> list[Choice]:
    inputs = problem.train.inputs
    has_names = Texts.kind in inputs.kinds and any(problem.labels.space.texts())
    members: list[Choice] = [{"_target_": LABEL_TREE, "trees": 3} if sizes.label_tree else MAIN_NETWORK]
    if not sizes.label_tree and problem.needs_label_tree:
        members.append(LABEL_TREE)
    if inputs.kind == Texts.kind:
        members += [f"{NGRAMS}_{LABEL_TREE}", f"{NGRAMS}_name_terms"] if has_names else [f"{NGRAMS}_{LABEL_TREE}"]
    if sizes.frozen:
        members += [f"{FROZEN}_nearest_rows", f"{FROZEN}_names"] if has_names else [f"{FROZEN}_nearest_rows"]
    return members


def architecture_of(kinds: list[str], main: Architecture, by_kind: dict[str, Any], tables: bool = True) -> Architecture:
    """Return that of further features: these encoders, and with `tables` the default one for any table."""
    used = [kind for kind in kinds if kind in by_kind or (tables and kind == Features.kind)]
    choices = {modality(kind).encoder_setting: dict(choice) for kind, choice in by_kind.items()}
    # Even one input of several needs the fusion.
    chosen = Architecture.choose(kinds if main.of_bags else used * min(len(kinds), 2), **choices)
    return replace(chosen, decision=main.with_head(chosen.head).decision)


def _encoders(architecture: Architecture) -> dict[str, Component]:
    return architecture.input_encoders or {architecture.encoder.cls.kind: architecture.encoder}  # type: ignore[attr-defined]


def _inherited_options(architecture: Architecture, kind: str, model: str | None = None) -> dict[str, Any]:
    encoder = _encoders(architecture)[kind]
    defaults = {} if encoder.is_wrapper else Component.of("encoder", encoder.cls).plain_options()
    given = encoder.plain_options()
    changed = [name for name in INHERITED_OPTIONS if name in defaults and given[name] != defaults[name]]
    suits_size = not _is_users_choice(architecture) or (model and encoder.options.get("name") == model)
    return {name: encoder.options[name] for name in changed if name != "image_size" or suits_size}


def _is_users_choice(architecture: Architecture) -> bool:
    """Whether an encoder differs from the default for its kind of input, in more than what describes the data."""

    def identity(encoder: Component) -> tuple[type, dict[str, Any]]:
        options = encoder.plain_options()
        return encoder.cls, {name: value for name, value in options.items() if name not in INHERITED_OPTIONS}

    return any(
        identity(encoder) != identity(Component.of("encoder", modality(kind).default_encoder({})))
        for kind, encoder in _encoders(architecture).items()
        if encoder.is_wrapper or not encoder.build().trains_quickly or kind == Images.kind
    )


def _lacks_many_labels(labels: Labels) -> bool:
    return labels.unknown.nnz > 0.05 * len(labels) * len(labels.names) and 3 <= len(labels.names) <= 1000
