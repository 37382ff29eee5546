"""A trained model: predicting with it, saving it and loading it."""

import copy
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from mlx.base.components import Choice, Component, Trust, as_list
from mlx.base.errors import MlxError, listing, require
from mlx.base.hardware import Inference, check_precision, fastest_precision, pick_device
from mlx.base.storage import model_folder
from mlx.calibration import Calibration, Decider, HeldOut, Prediction, Rule, Scored
from mlx.calibration.scored import require_finite
from mlx.datasets import Inputs, Labels, LabelSpace, ReadOptions, Schema, as_inputs
from mlx.datasets.labels.given import as_given
from mlx.datasets.learned_rows import LearnedRows
from mlx.datasets.options import Request
from mlx.datasets.parsing.table import Table, objects
from mlx.datasets.readers.bag_tables import bag_keys
from mlx.encoders import Encoder
from mlx.encoders.frozen import EncodingCache
from mlx.encoders.known_vectors import KnownVectors
from mlx.members import Blend
from mlx.members.architecture import Architecture
from mlx.members.neural.network import Network
from mlx.model import archives, explaining
from mlx.model.identity import derived_id
from mlx.model.profile import Profile
from mlx.model.saving import read_model, write_model
from mlx.model.support import Support

__all__ = ["Model", "Support", "as_model", "load"]

log = logging.getLogger(__name__)

_CHUNK_ROWS = 1024
_ENOUGH_POSITIVES = 30


@dataclass
class Model:
    """Preprocessing, members, calibration and decision rule. `mlx.load` opens a saved one.

    Attributes:
        architecture: The encoder, head, loss and decision rule, with their options.
        reading: How the training file was read, which is how new files are read unless told otherwise.
        importance: With several inputs, how far the held-out mAP falls when each one is shuffled among the rows.
        folder: Where it was loaded from, or where its run saved it.
        id: Tells it from every other model. Its run's held-out scores carry it.
        learned_rows: Knows the rows that it was fitted on, without holding them.
        profile: What those rows were like, for `mlx.drift`. A model of an earlier release has none.
    """

    architecture: Architecture
    schema: Schema
    blend: Blend = field(repr=False)
    decider: Decider = field(repr=False)
    support: Support = field(repr=False)
    reading: ReadOptions = field(default_factory=ReadOptions, repr=False)
    importance: dict[str, float] = field(default_factory=dict, repr=False)
    folder: Path | None = field(default=None, repr=False)
    id: str = field(default="", repr=False)
    learned_rows: LearnedRows = field(default_factory=LearnedRows, repr=False)
    profile: Profile | None = field(default=None, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the bytes of the saved model, so it opens wherever and whenever a saved model does."""
        return {"archive": archives.packed(self.save), "trust": self.trust, "inference": vars(self.blend.inference)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        with archives.unpacked(state["archive"]) as folder:
            vars(self).update(vars(load(folder, trust=state["trust"])), folder=None)
        is_usable = state["inference"]["precision"] != "fp16" or self.blend.device.type != "cpu"
        self.blend.infer_with(Inference(**state["inference"]) if is_usable else Inference())

    def __deepcopy__(self, memo: dict[int, Any]) -> "Model":
        return replace(self, **copy.deepcopy(vars(self), memo))

    @property
    def labels(self) -> list[str]:
        """The label names, in the order of `predict_proba`'s columns."""
        return list(self.schema.labels)

    @property
    def label_space(self) -> LabelSpace:
        return self.schema.label_space

    @property
    def encoder(self) -> Encoder:
        """The run's encoder; with several fold models, the first one's."""
        network = self.blend.main_network
        return network.network.encoders[0] if network else self.blend.encoder

    @property
    def calibration(self) -> Calibration:
        return self.decider.calibration

    @property
    def rule(self) -> Rule:
        return self.decider.rule

    @property
    def network(self) -> Network:
        """The neural member's encoders and heads."""
        if not (member := self.blend.main_network):
            raise MlxError(f"this model has no neural member, and so no network; it has {listing(self.members)}")
        return member.network

    @property
    def members(self) -> dict[str, float]:
        """Each member's share of the scores, by name. One that scores some labels alone has their share as well."""
        weights, columns = self.blend.weights, self.blend.member_columns(len(self.schema.labels))
        is_added = (columns < 0) | np.isin(np.arange(len(columns)), self.calibration.added)
        shared = np.mean(~is_added & ~np.isin(columns, weights.sole_labels()))
        shares = {
            name: float(shared * weight.share + np.mean(~is_added & np.isin(columns, weight.sole)))
            for name, weight in weights.items()
        }
        return shares | ({"added_labels": float(is_added.mean())} if is_added.any() else {})

    @property
    def inherited_labels(self) -> np.ndarray:
        """The labels that its own run did not calibrate: those kept from `init=`, and those known by description."""
        is_sole = np.isin(self.blend.member_columns(len(self.schema.labels)), self.blend.weights.sole_labels())
        return np.union1d(np.flatnonzero(is_sole), self.support.kept).astype(int)

    @property
    def folds(self) -> int:
        """The number of fold models that each member averages."""
        return self.blend.folds

    @property
    def trust(self) -> list[str]:
        """What `trust=` must name to load it again: the code of your own that predicting runs."""
        parts = [*self.architecture.components.values(), *self.blend.components()]
        return list(dict.fromkeys(name for part in parts if part.group != "loss" for name in part.trust_needed()))

    @property
    def decodes(self) -> bool:
        """Whether it has label sets of its own, for `decision=native`."""
        return not self.blend.is_amended and any(member.decodes for member in self.blend.members.values())

    @property
    def head_uses_given(self) -> bool:
        """Whether a head's own view of given labels counts, beside the links between labels or in their place."""
        links = self.decider.links
        return self.blend.uses_known_labels and (links is None or links.mix is not None)

    @property
    def embeds(self) -> bool:
        """Whether one of its members is a network, which `embed` needs."""
        return bool(self.blend.networks)

    @property
    def shortlists(self) -> bool:
        """Whether it gives only each row's highest scores, as it does past 10,000 labels; see `trainer.shortlist`."""
        return self.blend.shortlists

    def embed(self, inputs: Any) -> np.ndarray:
        """Return the encoder's vector for each row, [rows, width]. In a blend, it is that of the first network."""
        require(self.embeds, f"this model has no network to embed rows with; its members are {listing(self.members)}")
        return self.blend.embeddings(as_inputs(inputs, self.schema, self.reading))

    def predict(self, inputs: Any, given: Any = None) -> list[list[str]]:
        """Return each row's label names.

        Args:
            inputs: The path of a file; a list of texts, image paths or PIL images; or features as an array, a sparse
                matrix, a data frame or a list of dicts. A model with several inputs takes a path, a frame or dicts.
                A Hugging Face or torch `Dataset` is taken as in training.
            given: The labels that are already known. For each row, it has a list of those that hold, or a dict
                `{name: 0 or 1}`. They stay as they are, and the other labels' probabilities take them into account.

        Example:
            model.predict(["I was charged twice"], given=[["billing"]])  # [["billing", "refund"]]
        """
        return [line["labels"] for line in self.lines(self.checked_inputs(inputs), 0, given)]

    def predict_proba(self, inputs: Any, given: Any = None) -> Any:
        """Return calibrated probabilities, [rows, labels]; if the model `shortlists`, as a sparse array."""
        prediction = self.prediction(self.checked_inputs(inputs), given)
        return prediction.matrix(prediction.probabilities, len(self.schema.labels))

    def predict_frame(self, inputs: Any, given: Any = None) -> pd.DataFrame:
        """Return a frame with a column of probabilities for each label, and `labels` with each row's chosen names.

        It has the index of `inputs`, if that is a frame or a series; where several lines make a bag, the bags are the
        index. A label that is itself called "labels" gets the column "labels (score)". If the model `shortlists`, the
        columns are sparse. With `decision=review` there is also a column `review`.

        Example:
            tagged = frame.join(model.predict_frame(frame)["labels"].rename("predicted"))
        """
        prediction, names = self.prediction(self.checked_inputs(inputs), given), np.array(self.labels, object)
        scores = prediction.matrix(prediction.probabilities, len(names))
        columns = [f"{name} (score)" if name in prediction.marks else name for name in names]
        build = pd.DataFrame.sparse.from_spmatrix if sparse.issparse(scores) else pd.DataFrame
        frame = build(scores, self._index_of(inputs), columns)
        for title, marks in prediction.marks.items():
            rows = zip(prediction.labels, marks, strict=True)
            frame[title] = objects(names[np.sort(labels[marked])].tolist() for labels, marked in rows)
        return frame

    def _index_of(self, inputs: Any) -> pd.Index | None:
        if isinstance(inputs, pd.DataFrame) and self.reading.bag:
            table = Table.of(inputs, "inputs")
            if (keys := bag_keys(table, Request(self.reading))) is not None:
                return pd.Index(table.frame[keys.name][~keys.duplicated()])
        return inputs.index if isinstance(inputs, pd.DataFrame | pd.Series) else None

    def explain(self, inputs: Any, labels: Sequence[str] | None = None, top: int = 5) -> list[dict[str, Any]]:
        """Return why each row gets its labels: the words, patches, stretches, instances or columns that speak for each.

        Args:
            inputs: As for `predict`.
            labels: The labels to explain. By default they are those that the row gets, or else its likeliest one.
            top: The most parts to give for a label.

        Returns:
            For each row its `labels`, and under `explanations` each label's `probability`, `method` and `parts`.

        Example:
            (row,) = model.explain(["I was charged twice"])
            row["explanations"]["billing"]["parts"][0]  # {"text": "charged", "spans": [[6, 13]], "score": 1.9}
        """
        require(type(top) is int and top > 0, f"top must be a whole number of at least 1, not {top!r}")
        given = as_inputs(inputs, self.schema, self.reading)
        columns = None if labels is None else explaining.label_columns(self, as_list(labels))
        lines = (explaining.explain_row(self, given[row : row + 1], columns) for row in range(len(given)))
        return [explaining.shortened_line(line, top) for line in lines]

    def lines(self, inputs: Any, top: int | None = None, given: Any = None) -> Iterator[dict[str, Any]]:
        """Yield `{"labels": names, "scores": {name: probability}}` for each row, with all scores or the `top` ones.

        With `decision=review`, a line also has `"review": names`.
        """

        def names(labels: np.ndarray) -> list[str]:  # Without a copy of all the names, which may be a million.
            return [self.schema.labels[label] for label in labels.tolist()]

        for chunk in self.chunks(inputs, given):
            highest = torch.from_numpy(chunk.logits).topk(min(top or 0, chunk.logits.shape[1])).indices.numpy()
            for row, (labels, probabilities) in enumerate(zip(chunk.labels, chunk.probabilities, strict=True)):
                shown = slice(None) if top is None else highest[row]
                line = {title: names(np.sort(labels[marks[row]])) for title, marks in chunk.marks.items()}
                yield line | {"scores": dict(zip(names(labels[shown]), probabilities[shown].tolist(), strict=True))}

    def checked_inputs(self, inputs: Any) -> Inputs:
        """Read what `predict` takes, and warn of the values in it that training lacked."""
        given = as_inputs(inputs, self.schema, self.reading)
        if messages := dict.fromkeys(message for _, message in self.encoder.unseen_values(given)):
            log.warning(listing(messages, most=3))
        return given

    def names(self, chosen: np.ndarray) -> list[str]:
        """Return the names that a [labels] mask marks."""
        return [self.schema.labels[label] for label in np.flatnonzero(chosen)]

    def prediction(self, inputs: Any, given: Any = None) -> Prediction:
        """Return the log-odds and the chosen labels of all the rows."""
        if chunks := list(self.chunks(inputs, given)):
            return Prediction.joined(chunks)
        shape = (0, len(self.schema.labels))
        return Prediction(np.empty(shape, np.float32), np.empty(shape, bool))

    def scored_with(self, known: KnownVectors, inputs: Inputs) -> tuple[Prediction, np.ndarray | None]:
        """Return the prediction, and the rows' vectors if all members work on one frozen encoder's pooled vectors.

        Such a model encodes only the rows that are not `known`.
        """
        blend = self.blend
        if blend.networks or blend.is_amended or list(blend.encoders()) != [""] or not blend.encoder.frozen:
            return self.prediction(inputs), None
        cache = EncodingCache(blend.device, inference=blend.inference)
        cache.known = known
        prepared = blend.encoder.prepare_for_training(inputs, cache)
        return self.decider(blend.score_rows(prepared, np.arange(len(inputs)))), prepared.vectors()[""]

    def chunks(self, inputs: Any, given: Any = None) -> Iterator[Prediction]:
        """Yield predictions for successive runs of rows, in bounded memory."""
        rows: Inputs = as_inputs(inputs, self.schema, self.reading)
        cells = as_given(given, self.label_space, len(rows))
        for part, scored in zip(self.row_chunks(len(rows)), self.raw_chunks(rows), strict=True):
            if cells is None or not (own := cells[part]).nnz:
                yield self.decider(scored)
            elif self.head_uses_given:
                yield self.decider.given(
                    scored, own, self.blend.completed(rows[part], torch.tensor(own.toarray()).float())
                )
            else:
                yield self.decider.given(scored, own)

    def row_chunks(self, rows: int) -> Iterator[slice]:
        return (slice(start, start + _CHUNK_ROWS) for start in range(0, rows, _CHUNK_ROWS))

    def raw_chunks(self, inputs: Any, decode: bool = False) -> Iterator[Scored]:
        """Yield the blend's scores, before calibration, for successive runs of rows."""
        given: Inputs = as_inputs(inputs, self.schema, self.reading)
        for rows in self.row_chunks(len(given)):
            prepared = self.blend.prepare(given[rows])
            scored = self.blend.score_rows(prepared, np.arange(len(prepared)), decode=decode or self.rule.needs_sets)
            require_finite(scored.values, rows.start)
            yield scored

    def with_rule(self, decision: Choice, held_out: HeldOut) -> "Model":
        """Return this model with a decision rule that is fitted on the raw scores in `held_out`.

        If the rule stays the same, the `unproven_labels` keep their thresholds.
        """
        chosen, unproven = Component.of("decision", decision), self.unproven_labels(held_out.labels)
        is_same = chosen.saved() == self.architecture.decision.saved()
        decider = self.decider.with_rule(chosen.build(), held_out, unproven if is_same else None)
        if not is_same and decider.rule.fits_cuts and decider.rule.thresholds is not None:
            kept = np.setdiff1d(np.intersect1d(unproven, self.inherited_labels), self.support.unseen).astype(int)
            names = listing([self.schema.labels[label] for label in kept if self.support.positives[label]])
            require(not names, f"decision={chosen.name} needs more rows with these kept labels, as data.val=: {names}")
        fitted = (*decider.rule.learned.values(), self.calibration.slope, self.calibration.offset)
        new_id, architecture = (
            derived_id(self.id, *fitted, repr(chosen.saved())),
            replace(self.architecture, decision=chosen),
        )
        return replace(self, architecture=architecture, decider=decider, folder=None, id=new_id)

    def unproven_labels(self, labels: Labels) -> np.ndarray:
        """Return the labels of which these rows say too little to fit them anew.

        They have no positive here, or they were kept from an earlier model, and have far fewer than it had.
        """
        is_few = labels.positive_counts < np.minimum(_ENOUGH_POSITIVES, np.array(self.support.positives) / 2)
        is_kept = np.isin(np.arange(len(is_few)), self.inherited_labels)
        return np.flatnonzero((labels.positive_counts == 0) | (is_few & is_kept))

    def on_cpu(self) -> "Model":
        """Return this model if it runs on the CPU in fp32, and otherwise a copy that does."""
        if self.blend.device.type == "cpu" and self.blend.inference.precision == "fp32":
            return self
        return replace(self, blend=copy.deepcopy(self.blend).cpu().infer_with(Inference()))

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write a folder that `mlx.load` opens. It appears whole or not at all.

        Args:
            folder: A new or empty folder, or that of a model which is as mlx wrote it.
            overwrite: Replace the model's files in any folder. Other files there stay.
        """
        write_model(self, Path(folder), overwrite)


def load(
    folder: str | Path,
    device: str = "auto",
    trust: Trust = (),
    *,
    precision: str = "fp32",
    eval_batch_size: int | None = None,
) -> Model:
    """Open a saved model, or the model of a run's folder. It needs neither a connection nor the training data.

    Args:
        folder: A model's folder, or a run's.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        trust: Your own classes that the model uses, or their dotted paths; see `Model.trust`. No others are imported.
        precision: Of the encoder: "fp32", "bf16", "fp16", or "auto" for the fastest that the device has.
        eval_batch_size: The most rows to score at once, for a device that is short of memory.

    Returns:
        The `Model`.

    Example:
        model = mlx.load("runs/tickets")
        model.predict(["I was charged twice"])  # [["billing"]]
    """
    folder, target = model_folder(folder), pick_device(device)
    inference = Inference(fastest_precision(target) if precision == "auto" else precision, eval_batch_size)
    check_precision(inference.precision, target)
    model = Model(folder=folder, **read_model(folder, trust))
    model.blend.to(target).eval().infer_with(inference)
    return model


def as_model(given: Any, device: str = "auto", trust: Trust = ()) -> Model:
    """Take a model, a run, a fitted estimator, or the folder of a saved model."""
    if isinstance(given, str | Path):
        return load(given, device, trust)
    model = getattr(given, "model", getattr(given, "model_", given))
    require(isinstance(model, Model), f"model must be an mlx model, a run or a folder, not a {type(given).__name__}")
    return model
