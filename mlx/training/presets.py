"""`preset=best`: choosing members and backbones from the data, the hardware and the time allowed."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlx.base.components import Choice, Component, as_list
from mlx.base.errors import require
from mlx.base.hardware import pick_device
from mlx.datasets import Dataset, Features, Images, Texts
from mlx.datasets.modalities import modality
from mlx.heads.base import has_many_labels
from mlx.members import Job
from mlx.members.architecture import Architecture
from mlx.members.label_tree import replaces_linear
from mlx.members.settings import Settings
from mlx.training import backbones
from mlx.training.lineup import FINE_TUNED, FROZEN, LABEL_TREE, NGRAMS, Lineup, named_recipes

USUAL_MINUTES = 60  # What the pretrained members are sized for, where trainer.minutes is not given.
_FEWEST_HELD_OUT_POSITIVES = 30  # Of the median label. On fewer, weights and thresholds follow their luck.
_SHARE_FOR_BASE = 0.1  # Of the time. The largest backbones also make every prediction slower.
_FEWEST_ROWS_SEEN = 3000  # Fine-tuning for fewer than about a hundred steps does not pay.
_MOST_NGRAM_WEIGHTS = 6_000_000
_MOST_TREE_TERMS = 200_000
_MOST_ROWS_FOR_EXTRAS = 20_000
_FEWER_TOKENS = [128, 64]  # With many labels, the embedding of a text's opening is worth far more than none.
# Options of the run's encoder that describe the data, and so hold for a preset's backbones too.
INHERITED_OPTIONS = ("augment", "transform", "bands", "image_size", "max_length", "windows")


@dataclass(frozen=True)
class Sizes:
    """What a preset decides by the hardware and the time. A resumed run keeps these.

    Attributes:
        frozen, fine_tuned: The size of each one's backbones, or None if there is no time for it.
        folds: The number of folds for all members, or None for the usual one.
        epochs: The most epochs of fine-tuning.
        own_network: The run's own encoder is slow to train, and is trained nevertheless.
        windows: The most windows of a text that the pretrained models read.
        tokens: The most tokens of a text that they read, if there is no time for the usual number.
        label_tree: A label tree takes the place of the run's own network.
    """

    frozen: str | None = None
    fine_tuned: str | None = None
    folds: int | None = None
    epochs: int | None = None
    own_network: bool = False
    windows: int = 1
    tokens: int | None = None
    label_tree: bool = False


class Best:
    """The members that suit the data, cheapest first. docs/best.md says which and why.

    Args:
        text_model, image_model: The pretrained model to use, frozen and fine-tuned, in place of the preset's choice.
    """

    def __init__(self, text_model: str | None = None, image_model: str | None = None) -> None:
        self.models = {kind: name for kind, name in {"text": text_model, "image": image_model}.items() if name}

    def sizes(
        self,
        train: Dataset,
        val: Dataset | None,
        architecture: Architecture,
        settings: Settings,
        later_rows: int,
        named: Collection[str] | None,
        needs_neural: bool = False,
    ) -> Sizes:
        """Size the backbones, and choose the folds.

        Args:
            later_rows: The test rows, which have to be scored within the time as well.
            named: The members and encodings that `members=` names, if it is given.
            needs_neural: A setting is for the neural member.
        """
        for kind in self.models:
            require(kind in train.inputs.kinds, f"preset.{kind}_model is set, but the data has no {kind}")
        seconds = 0.85 * 60 * (settings.minutes or USUAL_MINUTES)
        rows, val_rows = len(train), len(val or ())
        all_rows, speed = rows + val_rows + later_rows, backbones.operations_per_second(pick_device(settings.device))
        is_shortlisted = bool(settings.shortlist_for(len(train.truth.names)))
        readings: list[tuple[int, int | None]] = [(own, None) for own in backbones.window_counts(train.inputs)]
        for windows, tokens in readings + [(1, own) for own in _FEWER_TOKENS * is_shortlisted]:
            ladders = backbones.ladders(train.inputs, windows, tokens)
            # A model of the user's is taken to be a small one.
            costs = {
                size: sum(own[1 if kind in self.models else index].operations for kind, own in ladders.items()) / speed
                for index, size in enumerate(backbones.SIZES)
            }
            if costs["tiny"] * all_rows <= 0.8 * seconds:
                break

        def largest(row_passes: float, seconds: float) -> str | None:
            shares = {size: _SHARE_FOR_BASE if size == "base" else 1 for size in costs}
            fitting = [size for size, cost in costs.items() if cost * row_passes <= shares[size] * seconds]
            return fitting[-1] if ladders and fitting else None

        frozen = largest(all_rows, 0.8 * seconds) or ("tiny" if FROZEN in (named or ()) else None)
        seconds -= costs[frozen] * all_rows if frozen and (named is None or FROZEN in named) else 0
        is_slow = not architecture.build_encoder().trains_quickly
        needs_folds = _has_few_rows(train, val, settings)
        folds = settings.folds or (3 if needs_folds else 1)
        is_alone = (
            is_shortlisted
            or has_many_labels(len(train.truth.names))
            or (architecture.loss and architecture.loss.build().is_distribution)
        )
        is_wanted = needs_neural or is_alone or _is_users_choice(architecture)
        own_network = is_slow and bool(is_wanted if named is None else "neural" in named)
        if is_alone or (own_network if named is None else FINE_TUNED not in named):
            return Sizes(frozen, None, folds if own_network else None, None, own_network, windows, tokens)
        # Training on a row takes three passes' work. Every epoch also scores the held-out rows.
        epoch = 3 * rows * max(folds - 1, 1) + folds * val_rows + rows * (1 if folds > 1 else 0 if val else 0.2)
        closing, wanted = folds * (val_rows + later_rows), settings.epochs or int(np.clip(30_000 / rows, 3, 20))
        fewest = min(max(1 if rows > _MOST_ROWS_FOR_EXTRAS else 2, _FEWEST_ROWS_SEEN / rows), wanted)
        size = largest(fewest * epoch + closing, seconds) or ("tiny" if named and ladders else None)
        if not size:
            return Sizes(frozen, windows=windows)
        size = "small" if size == "base" and largest(wanted * epoch + closing, seconds) != "base" else size
        epochs = max(1, math.ceil((seconds / costs[size] - closing) / epoch))
        return Sizes(frozen, size, folds, epochs, own_network, windows)

    def own_architecture(self, architecture: Architecture, sizes: Sizes) -> Architecture:
        """Return the architecture with `image_model` in place of a default one, which would be fetched in vain."""
        if sizes.own_network or Images.kind not in self.models or _is_users_choice(architecture):
            return architecture
        options = {"name": self.models[Images.kind]} | _inherited_options(architecture, Images.kind)
        encoder = Architecture.choose(Images.kind, options).encoder
        if architecture.input_encoders:
            return replace(architecture, input_encoders=architecture.input_encoders | {Images.kind: encoder})
        return replace(architecture, encoder=encoder)

    def lineup(self, job: Job, sizes: Sizes, members: Sequence[Choice] | None, extra: Sequence[Choice]) -> Lineup:
        """Return the `members`, or if none are named, those that suit the job."""
        suggested = _shortlisting_members if job.shortlist or sizes.label_tree else self._members
        recipes = named_recipes([*(suggested(job, sizes) if members is None else members), *extra])
        wanted = {recipe.encoding for recipe in recipes.values()}
        encodings = {
            name: self._architectures(job, name, sizes) for name in (NGRAMS, FROZEN, FINE_TUNED) if name in wanted
        }
        for name, found in encodings.items():
            require(found, f"members: {name} needs {'texts' if name == NGRAMS else 'texts or images'} among the inputs")
        passed_over = {}
        if members is None and backbones.ladders(job.train.inputs):
            reason = f"it would take over {job.settings.minutes or USUAL_MINUTES:g} minutes here; see trainer.minutes"
            lacking = [FROZEN] * (not sizes.frozen) + [FINE_TUNED] * (
                not sizes.fine_tuned and job.encoder.trains_quickly and not job.shortlist
            )
            passed_over = dict.fromkeys(lacking, reason)
        return Lineup(recipes, encodings, sizes.epochs, passed_over, falls_back=members is None)

    def _members(self, job: Job, sizes: Sizes) -> Iterator[Choice]:
        inputs, labels = job.train.inputs.each_input(), len(job.train.truth.names)
        has_text, is_small = Texts.kind in job.train.inputs.kinds, len(job.train) <= _MOST_ROWS_FOR_EXTRAS
        tables = [name for name, own in inputs.items() if own.kind == Features.kind]
        on_tables = {"inputs": tables} if len(inputs) > 1 else {}
        is_quick, is_sparse = job.encoder.trains_quickly, bool(job.encoder.skip_path_cost)
        is_described = bool(job.train.truth.space.descriptions)
        if is_quick:
            yield from ["neural", *[LABEL_TREE if is_sparse and replaces_linear(job) else "linear"] * is_sparse]
        if has_text:
            yield from [NGRAMS, f"{NGRAMS}_keywords", *[f"{NGRAMS}_names"] * (is_described and not sizes.frozen)]
        if is_quick and tables:
            yield from ["keywords"] * (is_sparse and not has_text) + ["kernel"]
            if not is_sparse:
                yield {"_target_": "kernel", "name": "plain_kernel", "ramps": 0}
                yield "neighbours"
            fewer = {"trees": 100, "depth": 32} if is_sparse else {}  # On sparse features, they grow slowly.
            yield from [{"_target_": "trees", **on_tables, **fewer}] * (labels <= 100)
        if is_quick and is_small and job.encoder.can_be_shared and (tables or not sizes.frozen):
            yield from (head for head in _suggested_heads(job, is_sparse) if head != job.architecture.head.name)
        if sizes.frozen:
            yield from self._frozen_members(job, is_small or not sizes.fine_tuned)
            yield from [{"_target_": f"{FROZEN}_trees", **on_tables}] * (
                not is_quick and bool(tables) and labels <= 100
            )
        if sizes.fine_tuned:
            is_one_text = has_text and sizes.windows == 1 and not job.architecture.of_bags
            yield {"_target_": f"{FINE_TUNED}_{'linear' if is_one_text else 'instance'}", "name": FINE_TUNED}
        elif not is_quick and (sizes.own_network or not sizes.frozen):
            yield "neural"

    def _frozen_members(self, job: Job, with_networks: bool) -> Iterator[Choice]:
        inputs, labels = job.train.inputs.each_input(), job.train.truth
        has_text = Texts.kind in job.train.inputs.kinds
        yield from [f"{FROZEN}_kernel", *[f"{FROZEN}_names"] * (has_text or bool(labels.space.descriptions))]
        for number, (name, own) in enumerate(inputs.items() if len(inputs) > 1 else (), start=1):
            if own.kind != Features.kind:
                title = f"{FROZEN}_kernel_{name if re.fullmatch(r'[a-zA-Z]+', name) else number}"
                yield {"_target_": f"{FROZEN}_kernel", "name": title, "inputs": [name]}
        if with_networks:
            yield FROZEN
            yield from [f"{FROZEN}_conditional"] * bool(labels.space.parents)
            yield from [f"{FROZEN}_glocal"] * _lacks_many_labels(job)
            yield from [f"{FROZEN}_seq2seq"] * (set(job.train.inputs.kinds) == {Texts.kind} and len(labels.names) <= 50)

    def _architectures(self, job: Job, encoding: str, sizes: Sizes) -> list[Architecture]:
        """One for the chosen size, and then one for each smaller backbone."""
        inputs = job.train.inputs
        if encoding == NGRAMS:
            terms = int(np.clip(_MOST_NGRAM_WEIGHTS / len(job.train.truth.names), 2_000, 50_000))
            ngrams = {Texts.kind: {"_target_": "tfidf", "characters": True, "max_features": terms}}
            if job.shortlist:
                ngrams[Texts.kind] |= {"max_features": _MOST_TREE_TERMS, "hidden": 1, "linear": 0}
            return [_architecture(job, ngrams)] if Texts.kind in inputs.kinds else []
        ladders, choices = backbones.ladders(inputs, sizes.windows, sizes.tokens), []
        largest = backbones.SIZES.index((sizes.frozen if encoding == FROZEN else sizes.fine_tuned) or "tiny")
        for size in range(largest, -1, -1) if ladders else ():
            by_kind = {
                kind: self._choice(kind, own[size].choice)
                | {"frozen": encoding == FROZEN}
                | _inherited_options(job.architecture, kind, self.models.get(kind))
                for kind, own in ladders.items()
            }
            choices += [by_kind] * (by_kind not in choices)
        return [_architecture(job, own) for own in choices]

    def _choice(self, kind: str, own: dict[str, Any]) -> dict[str, Any]:
        if kind not in self.models:
            return own
        return {name: value for name, value in own.items() if name != "_target_"} | {"name": self.models[kind]}


def _shortlisting_members(job: Job, sizes: Sizes) -> Iterator[Choice]:
    has_names = Texts.kind in job.train.inputs.kinds and any(job.train.truth.space.texts())
    yield {"_target_": LABEL_TREE, "trees": 3} if sizes.label_tree else "neural"
    if not sizes.label_tree and job.encoder.skip_path_cost and replaces_linear(job):
        yield LABEL_TREE
    if job.train.inputs.kind == Texts.kind:
        yield from [f"{NGRAMS}_{LABEL_TREE}", *[f"{NGRAMS}_name_terms"] * has_names]
    if sizes.frozen:
        yield from [f"{FROZEN}_nearest_rows", *[f"{FROZEN}_names"] * has_names]


def chosen_preset(preset: Choice | None, members: Any) -> tuple[Best | None, list[Choice] | None]:
    """Check `preset=` and `members=`. Return the preset, or None for a plain run, and any members that are named."""
    named = ([members] if isinstance(members, Mapping) else as_list(members)) or None
    require(named or members is None, "members is empty; name at least one, or leave it out")
    named_recipes(named or [])
    if not preset and not named:
        return None, None
    options = dict(preset) if isinstance(preset, Mapping) else {"_target_": preset or "best"}
    require(options.get("_target_") or named, f"preset.{next(iter(options))} needs preset=best, or members=")
    return Component.of("preset", {"_target_": "best"} | options).build(), named


def _architecture(job: Job, by_kind: dict[str, Any]) -> Architecture:
    """These encoders, beside the default one for any features. Other inputs are left out."""
    kinds = job.train.inputs.kinds
    used = [kind for kind in kinds if kind in by_kind or kind == Features.kind]
    choices = {modality(kind).encoder_setting: dict(own) for kind, own in by_kind.items()}
    # Even one input of several needs the fusion.
    chosen = Architecture.choose(kinds if job.architecture.of_bags else used * min(len(kinds), 2), **choices)
    return replace(chosen, decision=job.architecture.with_head(chosen.head).decision)


def _encoders(architecture: Architecture) -> dict[str, Component]:
    return architecture.input_encoders or {architecture.encoder.cls.kind: architecture.encoder}  # type: ignore[attr-defined]


def _inherited_options(architecture: Architecture, kind: str, model: str | None = None) -> dict[str, Any]:
    own = _encoders(architecture)[kind]
    defaults = {} if own.is_wrapper else Component.of("encoder", own.cls).plain_options()
    changed = [name for name in INHERITED_OPTIONS if name in defaults and own.plain_options()[name] != defaults[name]]
    suits_size = not _is_users_choice(architecture) or (model and own.options.get("name") == model)
    return {name: own.options[name] for name in changed if name != "image_size" or suits_size}


def _is_users_choice(architecture: Architecture) -> bool:
    """Whether an encoder differs from the default for its kind of input, in more than what describes the data."""

    def identity(own: Component) -> Any:
        return own.cls, {name: value for name, value in own.plain_options().items() if name not in INHERITED_OPTIONS}

    return any(
        identity(own) != identity(Component.of("encoder", modality(kind).default_encoder({})))
        for kind, own in _encoders(architecture).items()
        if own.is_wrapper or not own.build().trains_quickly or kind == Images.kind
    )


def _has_few_rows(train: Dataset, val: Dataset | None, settings: Settings) -> bool:
    """Whether one set of held-out rows would be too few to blend and calibrate on."""
    positives = val.truth.positive_counts if val else settings.val_size * train.truth.positive_counts
    fewest = _FEWEST_HELD_OUT_POSITIVES / (2 if val else 1)  # A validation file takes no rows from training.
    return bool(np.median(positives) < fewest) and len(train) <= _MOST_ROWS_FOR_EXTRAS


def _lacks_many_labels(job: Job) -> bool:
    labels = job.train.truth
    return labels.unknown.nnz > 0.05 * len(labels) * len(labels.names) and 3 <= len(labels.names) <= 1000


def _suggested_heads(job: Job, is_sparse: bool) -> list[str]:
    labels = len(job.train.truth.names)
    is_imbalanced = np.median(job.train.truth.priors()) < 0.1
    suits = {
        "conditional": bool(job.train.truth.space.parents),
        "glocal": _lacks_many_labels(job),
        "cocoa": is_sparse and is_imbalanced and 3 <= labels <= 64,
        "per_label": not is_sparse and labels <= 32,
    }
    return [head for head, is_suggested in suits.items() if is_suggested]
