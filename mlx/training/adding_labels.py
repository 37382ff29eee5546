"""Adding labels to a finished model, or correcting some, while the labels that it must keep stay exactly as they were.

The members stay as they are. An SVM for each label learns from the vectors that they compute anyway, and from the words
of the new texts. If the model has the label already, the SVM learns a correction to the model's log-odds,
unless the rows are an update; see updates.py.
"""

import logging
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from scipy import sparse

from mlx.base.errors import MlxError, listing, require
from mlx.base.hardware import Inference, pick_device
from mlx.base.label_map import LabelMap
from mlx.calibration import Calibration, Decider, HeldOut, Scored
from mlx.calibration.platt import NEXT_TO_NEVER
from mlx.datasets import Dataset, Labels, Texts, schema_of
from mlx.datasets.labels.hierarchy import Hierarchy
from mlx.datasets.learned_rows import TRAINED, VALIDATED, LearnedRows
from mlx.datasets.parsing.table import objects
from mlx.encoders.tfidf import Tfidf
from mlx.members import Blend, torchrun
from mlx.members.features import NEW_TERMS, FeatureSet
from mlx.members.linear import MOST_CELLS, side_by_side, svm, widened
from mlx.members.linear.added_labels import AddedLabels
from mlx.metrics.ranking import average_precision
from mlx.model import Model, Support
from mlx.model.identity import derived_id
from mlx.training.fitted import Fitted
from mlx.training.plan import Plan
from mlx.training.presets import architecture_of
from mlx.training.row_vectors import RowVectors
from mlx.training.rows import Rows
from mlx.training.updates import Update
from mlx.training.warm_start import WITHOUT_KEEPING, WarmStart
from mlx.training.workspace import Workspace

log = logging.getLogger(__name__)

_NEW_TERMS = {"_target_": "tfidf", "max_features": 5000, "unit_length": False, "hidden": 1, "linear": 0}
_LOG_ODDS_OF_A_MARGIN, _LOG_ODDS_OF_A_DEVIATION = 4.0, 2.0
_COST = 1.0
# The held-out positives and the gain in average precision that an earlier label needs in order to be corrected.
_TO_CORRECT, _TO_CORRECT_A_KEPT_LABEL = (10, 0.0), (30, 0.02)


def add_labels(plan: Plan, rows: Rows, fold_of_row: np.ndarray, start: WarmStart, workspace: Workspace) -> Fitted:
    workspace.announce(plan, plan.settings)
    earlier, labels = start.model, rows.train.truth
    blend = _with_new_terms(earlier, rows, plan)
    vectors = RowVectors.of(blend, rows.train.inputs.joined(rows.val.inputs) if rows.val else rows.train.inputs)
    held_rows = np.append(np.flatnonzero(fold_of_row >= 0), len(labels) + np.arange(len(rows.val or ())))
    truth = _held_out_labels(rows, fold_of_row, len(earlier.labels))
    label_map, links = LabelMap.of(earlier.label_space.positions(labels.names)), earlier.decider.links
    calibration = earlier.calibration.remap(label_map, len(labels.names))

    candidates = _candidates(earlier, labels, vectors)
    layer = _starting_layer(earlier, labels, candidates, vectors.widths)
    _start_from_descriptions(layer, earlier, rows, blend, vectors)
    scores, updated = vectors.scores_of(layer), candidates[:0]
    if plan.updates:
        is_earlier = np.isin(candidates, np.flatnonzero(earlier.support.positives))
        updated, candidates = candidates[is_earlier], candidates[~is_earlier]
    if len(updated):
        _update_earlier(layer, scores, updated, Update(earlier, blend, vectors.blocks), rows.train, fold_of_row)
    learned = candidates
    if len(candidates):
        columns = np.searchsorted(layer.labels, candidates)
        gain, shift = (part[candidates] / _LOG_ODDS_OF_A_MARGIN for part in (calibration.slope, calibration.offset))
        before = gain * scores[:, columns] + shift
        change, after = _corrections(vectors, before, rows.train, candidates, fold_of_row, plan.folds)
        change[-1] += shift
        judged = HeldOut(Scored(after[held_rows]), Labels(list(map(str, candidates)), truth.matrix[:, candidates]))
        slope, offset = _platt(judged)
        is_learned = _is_better(judged, before[held_rows], candidates, plan, earlier)
        learned, columns = candidates[is_learned], columns[is_learned]
        _amend(layer, columns, (slope * gain)[is_learned], (slope * change)[:, is_learned], offset[is_learned])
        scores[:, columns] = (slope * after + offset)[:, is_learned]

    own = sorted({*learned.tolist(), *earlier.calibration.added, *range(len(earlier.labels), len(labels.names))})
    added = sorted({*own, *updated.tolist(), *_added_before(earlier)})
    outputs = vectors.of_members
    if added:
        scores, layer = scores[:, np.searchsorted(layer.labels, added)], layer.only(added)
        outputs, blend = layer.merged(outputs, torch.from_numpy(scores)), blend.with_added(layer, {})
    scored = Scored(outputs.scores.numpy(), None, None if outputs.columns is None else outputs.columns.numpy())
    held_out, kept = HeldOut(scored[held_rows], truth), np.setdiff1d(np.arange(len(earlier.labels)), learned)
    _say_what_is_kept(earlier, unchanged := np.setdiff1d(kept, updated))
    if len(unchanged) == len(labels.names):
        log.warning(f"{rows.train.source}: changes no label of the init model; {WITHOUT_KEEPING}")
    # A threshold that was set for a precision or a recall no longer holds once its label's scores have moved.
    with_old_cuts = unchanged if earlier.rule.goals(earlier.labels) else kept

    calibration = _with_structure(calibration.with_maps(learned, 1, 0), earlier, labels, own)
    decider = Decider(blend.weights, calibration, earlier.rule, links and links.remap(label_map)).with_rule(
        plan.architecture.decision.build(), held_out, with_old_cuts
    )
    # If no held-out cell is known, a described label has nothing to set its threshold by, and gets one of 0.5.
    decider.rule.restore({name: np.nan_to_num(cuts) for name, cuts in decider.rule.learned.items()})
    support = Support.of(labels).with_earlier(earlier.support, kept.tolist())
    model = replace(
        earlier,
        architecture=plan.architecture,
        schema=schema_of(rows.train),
        blend=blend if added else earlier.blend,
        decider=decider,
        support=support.with_rows(labels, updated) if plan.updates else support,
        id=derived_id(earlier.id, held_out.scores),
        learned_rows=_learned_rows(earlier, rows, fold_of_row),
        folder=None,
    )
    return Fitted(model, plan, rows, fold_of_row, held_out)


def _added_before(earlier: Model) -> list[int]:
    return earlier.blend.added.labels if earlier.blend.added else []


def _with_new_terms(earlier: Model, rows: Rows, plan: Plan) -> Blend:
    """The model's blend on the run's device. If it counts terms, it also gets those of the new texts."""
    blend, inputs, features = earlier.blend, rows.train.inputs, {}
    parts = (part for encoder in blend.encoders().values() for part in encoder.input_encoders().values() or [encoder])
    if NEW_TERMS in blend.features:
        architecture, encoder = blend.features[NEW_TERMS]
        with encoder.with_origins(rows.origins):
            encoder.grow(inputs.of_kinds(architecture.input_encoders))
        matrices = encoder.prepare(inputs[:1]).matrices()
        for layer in (merge.added for merge in blend.merges if merge.added):
            layer.widen({f"{NEW_TERMS}/{key}": matrix.shape[1] for key, matrix in matrices.items()})
    elif any(isinstance(part, Tfidf) for part in parts):
        architecture = architecture_of(inputs.kinds, earlier.architecture, {Texts.kind: _NEW_TERMS}, tables=False)
        with (
            suppress(MlxError),
            architecture.build_encoder().with_origins(rows.origins) as encoder,
        ):  # No term may recur.
            features[NEW_TERMS] = FeatureSet(architecture, encoder.fit(inputs.of_kinds(architecture.input_encoders)))
    blend = blend.with_added(blend.added or AddedLabels({}, [], len(earlier.labels)), features)
    device = torchrun.join(pick_device(plan.settings.device))
    return blend.to(device).infer_with(Inference(batch_size=plan.settings.eval_batch_size))


def _start_from_descriptions(layer: AddedLabels, earlier: Model, rows: Rows, blend: Blend, vectors: RowVectors) -> None:
    """Score each new label that has only a description by a row's similarity to it.

    Nothing can calibrate that, so it is scaled to say yes about as often as the model's median label does.
    """
    labels, new = rows.train.truth, np.arange(len(earlier.labels), len(rows.train.truth.names))
    described = new[(labels.positive_counts[new] == 0) & np.isin(labels.names, [*labels.space.descriptions])[new]]
    if not len(described := np.intersect1d(described, labels.space.positions(labels.space.leaves()))):
        return
    names = listing([labels.names[label] for label in described])
    advice = f"only a model of one text can gain a label by its description alone; give some rows of: {names}"
    require(rows.train.inputs.kind == Texts.kind, advice)
    blocks = RowVectors.of(blend, Texts(objects(labels.space.texts())[described])).blocks
    inputs, scales = side_by_side(list(vectors.blocks.values()))
    # What a network has learned of the other labels says little of this one, so its vectors are the last resort.
    is_learned = np.repeat([key.endswith(":") for key in blocks], list(vectors.widths.values()))
    directions = sparse.hstack(list(blocks.values())).toarray().T * scales[:-1]
    directions[is_learned & (not is_learned.all())] = 0
    similarities = inputs @ directions
    slope = _LOG_ODDS_OF_A_DEVIATION / similarities.std(axis=0).clip(min=1e-6)
    share = np.median(earlier.support.positives) / earlier.support.rows
    cut = np.maximum(np.quantile(similarities, 1 - share, axis=0), similarities.mean(axis=0) + 1 / slope)
    columns = np.searchsorted(layer.labels, described)
    layer.weight[:, columns] = torch.from_numpy(slope * scales[:-1] * directions).float()
    layer.bias[columns] = torch.from_numpy(-slope * cut).float()


def _held_out_labels(rows: Rows, fold_of_row: np.ndarray, earlier_labels: int) -> Labels:
    """A row that the model has learned says nothing of how well it does on the earlier labels."""
    held = np.flatnonzero(fold_of_row >= 0)
    is_learned, labels = rows.uses[held] >= TRAINED, rows.train.truth
    parts = [labels[held[~is_learned]], labels[held[is_learned]].unknown_in(np.arange(earlier_labels))]
    labels = Labels.joined(parts)[np.argsort(np.argsort(is_learned, kind="stable"))]
    return Labels.joined([labels, rows.val.truth]) if rows.val else labels


def _candidates(earlier: Model, labels: Labels, vectors: RowVectors) -> np.ndarray:
    """The new labels that the rows tell of, and as many of the earlier ones as there is room for, commonest first."""
    positives, is_new = labels.positive_counts, np.arange(len(labels.names)) >= len(earlier.labels)
    has_both = (positives > 0) & (labels.known_counts > positives)
    new = np.flatnonzero(is_new & (has_both | ((positives > 0) & np.isin(labels.names, labels.space.leaves()))))
    room = MOST_CELLS // max(len(labels), sum(vectors.widths.values())) - len(new) - len(_added_before(earlier))
    require(room >= 0, f"{len(new):,} labels are too many to add to the init model; {WITHOUT_KEEPING}")
    if earlier.shortlists:  # The members give no score of an unlisted label to correct.
        return new
    old = np.flatnonzero(~is_new & has_both)
    return np.union1d(old[np.argsort(-positives[old], kind="stable")[:room]], new)


def _starting_layer(earlier: Model, labels: Labels, candidates: np.ndarray, widths: dict[str, int]) -> AddedLabels:
    """A layer for the candidates, the new labels and those added before, which scores each as the model does."""
    old, count = earlier.blend.added, len(earlier.labels)
    scored = np.array(sorted({*candidates.tolist(), *range(count, len(labels.names)), *_added_before(earlier)}), int)
    layer = AddedLabels(widths, scored.tolist(), old.member_labels if old else count)
    layer.gain += torch.from_numpy(scored < count)
    bias_if_new = np.where(np.isin(scored, candidates), -_LOG_ODDS_OF_A_MARGIN, NEXT_TO_NEVER)
    layer.bias += torch.from_numpy(np.where(scored < count, 0, bias_if_new))
    if old:
        columns = np.searchsorted(scored, old.labels)
        layer.gain[columns], layer.bias[columns] = old.gain.cpu(), old.bias.cpu()
        layer.weight[:, columns] = widened(old.weight.cpu(), old.widths, widths)
    return layer


def _corrections(
    vectors: RowVectors, margins: np.ndarray, train: Dataset, labels: np.ndarray, fold_of_row: np.ndarray, folds: int
) -> tuple[np.ndarray, np.ndarray]:
    """Fit an SVM for each fold that corrects the `margins`, [training and validation rows, labels].

    Returns:
        The folds' mean weights and biases, [columns + 1, labels], and the corrected margins. A held-out row's are
        those of the SVM that did not see it.
    """
    inputs, scales = side_by_side(list(vectors.blocks.values()))
    truth, by_fold = train.truth.matrix[:, labels].toarray(), []
    weights = np.ones(len(train)) if train.weights is None else train.weights / train.weights.mean()
    no_change = np.zeros((inputs.shape[1] + 1, len(labels)), np.float32)
    for rows in (np.flatnonzero(fold_of_row != fold) for fold in range(folds)):
        solution = svm.solve(inputs[rows], truth[rows], _COST, no_change, weights[rows], offsets=margins[rows])
        by_fold.append(np.vstack(solution))
    mean, corrected = np.mean(by_fold, axis=0), margins.copy()
    fold_of_row = np.pad(fold_of_row, (0, len(margins) - len(train)), constant_values=-1)
    for fold, change in enumerate([mean, *by_fold], start=-1):
        corrected[fold_of_row == fold] += inputs[fold_of_row == fold] @ change[:-1] + change[-1]
    return scales * mean, corrected


def _update_earlier(
    layer: AddedLabels, scores: np.ndarray, labels: np.ndarray, update: Update, train: Dataset, fold_of_row: np.ndarray
) -> None:
    """Correct these labels in the `layer` and in its `scores`. A held-out row's come from a fit without its fold."""
    columns, calibration = np.searchsorted(layer.labels, labels), update.model.calibration
    slope, truth = calibration.slope[labels], train.truth.matrix[:, labels].toarray()
    logits = slope * scores[: len(train), columns] + calibration.offset[labels]
    weights = np.ones(len(train)) if train.weights is None else train.weights / train.weights.mean()
    fold_of_row = np.pad(fold_of_row, (0, len(scores) - len(train)), constant_values=-1)
    for fold in np.union1d(fold_of_row, [-1])[::-1]:
        fitted_on = np.flatnonzero((fold_of_row[: len(train)] != fold) | (fold < 0))
        correction, scored = (
            update.fit(fitted_on, labels, logits, truth, weights) / slope,
            np.flatnonzero(fold_of_row == fold),
        )
        scores[np.ix_(scored, columns)] += update.rows[scored] @ correction
    _amend(layer, columns, np.ones(len(labels), "f4"), update.on_all_columns(correction), np.zeros(len(labels), "f4"))


def _platt(judged: HeldOut) -> tuple[np.ndarray, np.ndarray]:
    """Each label's slope and offset from margins to log-odds."""
    if not judged.labels.positive_counts.any():
        return np.full(len(judged.labels.names), np.float32(_LOG_ODDS_OF_A_MARGIN)), np.zeros(
            len(judged.labels.names), "f4"
        )
    calibration = Calibration.fit(judged)
    return calibration.slope, calibration.offset


def _is_better(judged: HeldOut, before: np.ndarray, candidates: np.ndarray, plan: Plan, earlier: Model) -> np.ndarray:
    """Which candidates the model has no rows of, or ranks worse on the held-out rows than their corrections do."""
    is_kept = np.isin(candidates, earlier.label_space.positions(plan.kept_labels))
    fewest, least_gain = np.where(is_kept[:, None], _TO_CORRECT_A_KEPT_LABEL, _TO_CORRECT).T
    gain = average_precision(judged.by_label()) - average_precision(judged.with_scores(before).by_label())
    is_known = np.isin(candidates, np.flatnonzero(earlier.support.positives))
    return ~is_known | ((judged.labels.positive_counts >= fewest) & (gain >= least_gain))


def _amend(layer: AddedLabels, columns: np.ndarray, scale: np.ndarray, change: np.ndarray, offset: np.ndarray) -> None:
    """Make each of these columns `scale` times what it was, plus the weights and biases of `change`, plus `offset`."""
    factor = torch.from_numpy(scale)
    layer.gain[columns] *= factor
    layer.weight[:, columns] = factor * layer.weight[:, columns] + torch.from_numpy(change[:-1])
    layer.bias[columns] = factor * layer.bias[columns] + torch.from_numpy(change[-1] + offset)


def _with_structure(calibration: Calibration, earlier: Model, labels: Labels, added: list[int]) -> Calibration:
    """A parent that an earlier label has gained was not trained to cover it, so it is only ever raised."""
    old, new, hierarchy = earlier.label_space.parents, labels.space.parents, Hierarchy.of(labels.space)
    is_same = all(old.get(name) == new.get(name) for name in earlier.labels)
    first = calibration.first_hierarchy or (None if is_same else calibration.hierarchy)
    return replace(
        calibration,
        hierarchy=hierarchy,
        lift=calibration.lift if calibration.hierarchy else 1.0,
        added=tuple(added),
        first_hierarchy=first.with_roots(len(labels.names)) if first and hierarchy else None,
    )


def _say_what_is_kept(earlier: Model, kept: np.ndarray) -> None:
    corrected = listing(np.delete(earlier.labels, kept))
    others = f"; these are corrected by the new rows: {corrected}" if corrected else ""
    log.info(f"labels that keep the init model's probabilities and thresholds: {len(kept):,}{others}")


def _learned_rows(earlier: Model, rows: Rows, fold_of_row: np.ndarray) -> LearnedRows:
    """No member has trained on the new rows, so a later warm start may hold them out of any fold."""
    folds = np.where(fold_of_row < 0, TRAINED, fold_of_row % earlier.folds)
    learned = earlier.learned_rows.with_rows(rows.train, folds, earlier.folds)
    return learned.with_rows(rows.val, VALIDATED) if rows.val else learned
