"""The member that needs no labels: descriptions, unlabelled rows, a model's labels and people's labels add up in it."""

import logging
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.special import expit, softmax

from mlx.base.distributed import together
from mlx.calibration import HeldOut, Scored
from mlx.datasets import LabelSpace, Texts
from mlx.datasets.parsing.table import objects
from mlx.members.base import Job
from mlx.members.linear import MOST_CELLS, LinearMember, widened
from mlx.members.self_taught.common_labels import gaps, shortfall_of_skew
from mlx.members.self_taught.solvers import Design, LogisticCorrection, ridge
from mlx.members.vectors import label_directions, row_weights

log = logging.getLogger(__name__)

# These were chosen on held-out training rows of four sets; see docs/measurements.md.
_WEIGHT_OF_TERMS, _WEIGHT_OF_NAME = 2.0, 0.5  # In the similarity, beside 1 for the meaning and for the description.
_CONFIDENT, _SOFTNESS = 2.0, 0.3  # A score so many standard deviations high teaches with a probability of one half.
_MOST_INDEPENDENT_LABELS, _TEMPERATURE = 100, 0.7
_PENALTY, _PENALTY_WITH_TERMS, _SHARE_OF_SIMILARITY = 0.5, 5.0, 0.3
_USUAL_CUT, _MOST_LABELS_A_ROW = 1.6, 4  # The standard score from which a label is given, at the usual threshold.
_GAIN, _OFFSET = 1.5, -4.0  # From a standard score to log-odds.
_VARIANCE, _SCALE_OF_MEANING = 20.0, 0.5**0.5
_WEIGHT_OF_A_MODELS_LABEL = 0.3


class Prior(NamedTuple):
    """Its scores are `design @ weights + offset`."""

    weights: np.ndarray
    offset: np.ndarray


class SelfTaughtMember(LinearMember):
    """A linear model on a frozen encoder's vectors, and for texts on their terms too. Its scores are log-odds.

    It starts as the similarity of a row to each label's description. Ridge regression then learns the confident
    scores of the unlabelled rows, which spreads a label to the words and looks that come with it. Labelled rows
    correct that by a logistic regression whose prior is centred on it.
    """

    uses_descriptions, learns_held_out_rows = True, True

    def __init__(self) -> None:
        super().__init__()

    def obstacle(self, job: Job) -> str | None:
        if not job.encoder.frozen or job.encoder.has_instances:
            return "it needs a frozen encoder of whole rows, such as paired"
        cells = len(job.train.truth.names) * (len(job.train) + len(job.pool or ()))
        return (
            f"its rows and labels make {cells:,} cells, past the limit of {MOST_CELLS:,}"
            if cells > MOST_CELLS
            else None
        )

    def fit(self, job: Job) -> HeldOut:
        parts = [job.folds.inputs.vectors()] if len(job.train) else []
        if job.pool:
            with together():
                parts.append(job.encoder.prepare_for_training(job.pool.inputs, job.cache).vectors())
        rows = _Rows({prefix: [part[prefix] for part in parts] for prefix in parts[0]})
        toward_texts = _similarity(job, rows)
        similarity = _standardised(rows.design, toward_texts, rows.mean @ (toward_texts * rows.scale))
        job.listener.working("learning from the pool", 0, 1)
        priors = [_self_taught(rows.design, similarity), similarity] if job.pool else [similarity]
        by_fold = _corrected(
            job, rows.design, [self._continued(job, rows, _log_odds(rows.design, prior)) for prior in priors]
        )
        job.listener.working("learning from the pool", 1, 1)
        self.hold(rows.widths, torch.from_numpy(rows.of_raw_columns(by_fold[-1])))
        self.register_buffer(
            "by_fold", torch.from_numpy(np.stack(list(map(rows.of_raw_columns, by_fold)))), persistent=False
        )
        if (job.fold_of_row >= 0).any() or job.val:
            return job.folds.held_out(self.to(job.device))
        return HeldOut(Scored(np.empty((0, len(self.bias)), np.float32)), job.train.truth[:0])

    def _continued(self, job: Job, rows: "_Rows", prior: Prior) -> Prior:
        """In a warm start, the labels that the init model has start from its weights."""
        previous = job.previous
        if not previous or not isinstance(saved := previous.member, SelfTaughtMember) or previous.knows_held_out_rows:
            return prior
        weights = torch.from_numpy(rows.of_raw_columns(prior))
        previous.labels.copy(
            weights, torch.cat([widened(saved.weight, saved.widths, rows.widths), saved.bias[None]]), 1
        )
        return rows.of_design(weights.numpy())


class _Rows:
    """The training rows and then the pool's. A dense block is centred, and scaled by its rows' usual length."""

    def __init__(self, blocks: dict[str, list[Any]]) -> None:
        self.widths = {prefix: parts[0].shape[1] for prefix, parts in blocks.items()}
        joined, means, scales = [], [], []
        for parts in blocks.values():
            if sparse.issparse(parts[0]):
                block, mean, scale = sparse.vstack(parts, "csr", np.float32), np.zeros(parts[0].shape[1]), 1.0
            else:
                block = np.vstack(parts)
                mean, scale = block.mean(0), _SCALE_OF_MEANING / np.sqrt(block.var(0).sum() + 1e-12)
                block = (block - mean) * np.float32(scale)
            joined.append(block)
            means.append(mean)
            scales.append(np.full(len(mean), scale))
        self.design, self.mean, self.scale = Design(joined), np.concatenate(means), np.concatenate(scales)[:, None]

    def of_raw_columns(self, prior: Prior) -> np.ndarray:
        """Return [columns + 1, labels]: the weights on the encoder's own output, and then the biases."""
        weights = prior.weights * self.scale
        return np.vstack([weights, prior.offset - self.mean @ weights]).astype(np.float32)

    def of_design(self, raw: np.ndarray) -> Prior:
        return Prior(raw[:-1] / self.scale, raw[-1] + self.mean @ raw[:-1])


def _similarity(job: Job, rows: _Rows) -> np.ndarray:
    """[columns, labels] weights on the design. A label whose name is a code, without a description, gets none."""
    space: LabelSpace = job.train.truth.space
    texts = space.texts()
    names = [words if text.startswith(words) else "" for words, text in zip(space.in_words(), texts, strict=True)]
    with together():
        both = job.encoder.text_vectors(Texts(objects([*texts, *names])), job.cache.for_label_texts())
    blocks = []
    for (prefix, width), block in zip(rows.widths.items(), rows.design.blocks, strict=True):
        if prefix not in both:
            blocks.append(np.zeros((len(texts), width)))
        elif sparse.issparse(block):
            of_texts, of_names = np.split(both[prefix].toarray(), 2)
            terms = _WEIGHT_OF_TERMS * (of_texts + _WEIGHT_OF_NAME * of_names) / (1 + _WEIGHT_OF_NAME)
            blocks.append(terms - (terms.mean(0) if len(terms) > 1 else 0))
        else:
            blocks.append(label_directions(np.asarray(both[prefix][: len(texts)])) / _SCALE_OF_MEANING)
    return (np.hstack(blocks) * np.array(list(map(bool, texts)))[:, None]).T.astype(np.float32)


def _standardised(design: Design, weights: np.ndarray, offset: np.ndarray) -> Prior:
    """The same scores with a mean of 0 and a standard deviation of 1 over all the cells."""
    scores = design @ weights + offset
    spread = scores.std() or 1.0
    return Prior(weights / spread, (offset - scores.mean()) / spread)


def _self_taught(design: Design, similarity: Prior) -> Prior:
    """Both are standard scores. Among many labels a row has only a few, so there the labels compete for it."""
    scores = design @ similarity.weights + similarity.offset
    is_crowded = scores.shape[1] > _MOST_INDEPENDENT_LABELS
    if is_crowded:
        targets = softmax(scores / _TEMPERATURE, axis=1)
    else:
        lowered = shortfall_of_skew(scores)
        targets = expit((scores - np.minimum(_CONFIDENT - lowered, gaps(scores) + _SOFTNESS)) / _SOFTNESS)
    penalty = _PENALTY_WITH_TERMS if any(map(sparse.issparse, design.blocks)) else _PENALTY
    weights = ridge(design, (targets - targets.mean(0)).astype(np.float32), penalty)
    spread = (design @ weights).std() or 1.0
    offset = targets.mean(0) / spread + _SHARE_OF_SIMILARITY * similarity.offset
    taught = _standardised(design, weights / spread + _SHARE_OF_SIMILARITY * similarity.weights, offset)
    if is_crowded:
        return taught
    lift = np.maximum(lowered, _USUAL_CUT - gaps(design @ taught.weights + taught.offset))
    return Prior(taught.weights, (taught.offset + lift).astype(np.float32))


def _log_odds(design: Design, standard: Prior) -> Prior:
    """Among many labels the odds are lower, so that a row still gets only a few."""
    scores = design @ standard.weights + standard.offset
    excess = np.quantile(scores, max(1 - _MOST_LABELS_A_ROW / scores.shape[1], 0)) - _USUAL_CUT
    return Prior(_GAIN * standard.weights, _GAIN * (standard.offset - max(excess, 0)) + _OFFSET)


def _corrected(job: Job, design: Design, priors: list[Prior]) -> list[Prior]:
    """Return the model of each fold and then that of all the rows, from the prior that the held-out rows prefer."""
    truth, weights, folds = (
        job.train.truth.dense(),
        row_weights(job) if len(job.train) else np.empty(0),
        job.fold_of_row,
    )
    if job.pool and job.pool.labels:
        truth = np.vstack([truth, job.pool.truth.dense()])
        weights = np.append(weights, np.full(len(job.pool), _WEIGHT_OF_A_MODELS_LABEL))
        folds = np.append(folds, np.full(len(job.pool), -1))
    labelled = np.flatnonzero(~np.isnan(truth).all(axis=1))
    if not len(labelled):
        return [priors[0]] * (job.settings.folds + 1)
    design, truth, folds = design[labelled], truth[labelled], folds[labelled]
    regression = LogisticCorrection(design, truth, weights[labelled], _VARIANCE)
    splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(job.settings.folds)]
    splits = splits if (folds >= 0).any() else []

    def attempt(prior: Prior) -> tuple[list[Any], np.ndarray]:
        """Each fold's correction, and each held-out row's cross-entropy."""
        scores, found, costs = design @ prior.weights, [], [np.empty(0)]
        for trained, held_out in splits:
            found.append(regression.fit(scores, prior.offset, trained))
            logits = regression.logits(found[-1], scores, held_out)
            costs.append(np.nansum(np.logaddexp(0, logits) - truth[held_out] * logits, axis=1))
        return found, np.concatenate(costs)

    prior, (by_fold, costs) = priors[0], attempt(priors[0])
    if len(priors) > 1 and len(costs) > 1:
        plain, plain_costs = attempt(priors[1])
        loss = costs - plain_costs
        if loss.mean() > loss.std(ddof=1) / len(loss) ** 0.5:  # On few rows, a smaller loss is luck.
            log.info("the unlabelled rows are not learned from, since the held-out rows are better without them")
            prior, by_fold = priors[1], plain
    whole = regression.fit(design @ prior.weights, prior.offset, np.arange(len(labelled)))
    found = [*(by_fold or [whole] * job.settings.folds), whole]
    return [Prior(each.gain * prior.weights + regression.to_weights(each.weights), each.offset) for each in found]
