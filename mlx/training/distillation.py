"""Training a student on a teacher's calibrated scores. It keeps the teacher's labels, hierarchy and rule."""

import copy
import logging
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse
from scipy.special import expit

from mlx.base.errors import require
from mlx.base.hardware import fastest_precision
from mlx.base.member_names import MAIN_NETWORK, SELF_TAUGHT
from mlx.calibration import Calibration, Decider, HeldOut, Prediction
from mlx.calibration.logistic import logistic_regressions
from mlx.calibration.weights import Weight, Weights
from mlx.datasets import Dataset, Inputs, Labels, schema_of
from mlx.datasets.checks.copies import first_rows
from mlx.datasets.learned_rows import UNSEEN
from mlx.datasets.parsing.table import objects
from mlx.encoders.origins import Origins
from mlx.members.listener import RunListeners
from mlx.metrics.sets import share
from mlx.model import Model, Support
from mlx.model.identity import derived_id
from mlx.training.feature_jobs import FeatureJobs
from mlx.training.member_choices import named_recipes
from mlx.training.members import MemberFitting
from mlx.training.options import Options
from mlx.training.plan import Plan
from mlx.training.profiles import profile_of
from mlx.training.rows import Rows
from mlx.training.students import student_architecture, student_settings
from mlx.training.workspace import Workspace

log = logging.getLogger(__name__)

_SHARE_HELD_OUT, _MOST_HELD_OUT, _FEWEST_ROWS = 0.1, 2000, 10
_ENOUGH_ROWS, _MOST_MADE_UP_FOR_A_ROW, _PREFERENCE_FOR_RARE = 20_000, 20, 0.75
_MOST_CELLS, _MOST_LOG_ODDS = 100_000_000, 12
_FIRMNESS = (400.0, 25.0)  # Of the priors that a label's slope is 1 and its offset 0.


@dataclass(frozen=True)
class Distilled:
    """A student, with the F1 between its labels and its teacher's on rows that it has not trained on."""

    model: Model
    plan: Plan
    agreement: float


def distilled(teacher: Model, pool: Dataset, options: Options, max_mb: float | None, workspace: Workspace) -> Distilled:
    _check(teacher, pool)
    architecture = student_architecture(pool.inputs, len(teacher.labels), options.components, max_mb)
    random = np.random.default_rng(options.seed)
    units = np.unique(pool.units)
    held_out = random.permutation(units)[: int(np.clip(_SHARE_HELD_OUT * len(units), 1, _MOST_HELD_OUT))]
    fold_of_row = np.where(np.isin(pool.units, held_out), 0, -1)
    inputs, listener, sources = pool.inputs, RunListeners(workspace.listeners), np.flatnonzero(fold_of_row < 0)
    taught = _taught(teacher, inputs, listener)
    if made_up := _made_up_rows(inputs[sources], taught.chosen[sources], random):
        log.info(f"the teacher also scores {len(made_up):,} rows that are mixed from the real ones")
        inputs, taught = inputs.joined(made_up), Prediction.joined([taught, _taught(teacher, made_up, listener)])
    targets = Labels(teacher.label_space, sparse.csr_array(expit(taught.logits.clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS))))
    train = Dataset(pool.source, objects(range(len(inputs))), inputs, targets)

    settings = student_settings(pool.inputs, options)
    plan = Plan(
        architecture, settings, options.seed, 1, named_recipes([MAIN_NETWORK]), required=frozenset([MAIN_NETWORK])
    )
    origins = Origins(np.append(first_rows(pool.copies), np.arange(len(pool), len(inputs))))
    given = Rows(train, None, 0, origins, np.full(len(train), UNSEEN), made_up=len(inputs) - len(pool))
    features = FeatureJobs(plan, given, np.pad(fold_of_row, (0, given.made_up), constant_values=-1), None, workspace)
    if max_mb:
        megabytes = sum(weight.nbytes for weight in features.main.encoder.state_dict().values()) / 1e6
        require(megabytes <= max_mb, f"the student's encoder takes {megabytes:.1f} MB, past max_mb={max_mb:g}")
    members = MemberFitting(features, workspace).run()

    scores, weights = members.scores[MAIN_NETWORK], Weights({MAIN_NETWORK: Weight()})
    decider = Decider(
        weights, _calibration(scores, teacher.calibration), copy.deepcopy(teacher.rule), teacher.decider.links
    )
    model = replace(
        teacher,
        architecture=replace(features.plan.architecture, decision=teacher.architecture.decision),
        schema=replace(schema_of(train), labels=teacher.label_space),
        blend=members.blend(weights),
        decider=decider,
        support=_support(teacher, taught.chosen[: len(pool)]),
        importance={},
        folder=None,
        id=derived_id(teacher.id, scores.scores),
        learned_rows=teacher.learned_rows.passed_on(0),
    )
    decided, profile = decider(scores.scored), profile_of(model, pool, pool[np.flatnonzero(fold_of_row == 0)])
    model = replace(model, profile=profile and profile.with_decisions(model.labels, decided))
    ours, theirs = decided.chosen, taught.chosen[np.flatnonzero(fold_of_row == 0)]
    return Distilled(model, features.plan, float(share(2 * (ours & theirs).sum(), ours.sum() + theirs.sum())))


def _made_up_rows(inputs: Inputs, chosen: np.ndarray, random: np.random.Generator) -> Inputs | None:
    """A small pool shows a student too little of the rare labels, so their rows are drawn more often."""
    if (count := min(_ENOUGH_ROWS - len(inputs), _MOST_MADE_UP_FOR_A_ROW * len(inputs))) <= 0:
        return None
    rows_of_rarest = np.where(chosen, chosen.sum(axis=0, dtype=np.int32), len(chosen)).min(axis=1)
    chances = rows_of_rarest**-_PREFERENCE_FOR_RARE
    return inputs.mixed(count, chances / chances.sum(), random)


def _taught(teacher: Model, inputs: Inputs, listener: RunListeners) -> Prediction:
    """This takes most of the time, and a student cannot see the noise of half precision."""
    blend, usual, chunks = teacher.blend, teacher.blend.inference, []
    is_large = any(encoder.frozen or not encoder.trains_quickly for encoder in blend.encoders().values())
    try:
        blend.infer_with(replace(usual, precision=fastest_precision(blend.device)) if is_large else usual)
        for rows, chunk in zip(teacher.row_chunks(len(inputs)), teacher.chunks(inputs), strict=True):
            chunks.append(chunk)
            listener.working("the teacher scores", min(rows.stop, len(inputs)), len(inputs))
    finally:
        blend.infer_with(usual)
    return Prediction.joined(chunks)


def _support(teacher: Model, chosen: np.ndarray) -> Support:
    """Most of what a self-taught teacher knows is from no labelled row, and an update must not take it for little."""
    support = replace(teacher.support, kept=())
    if SELF_TAUGHT not in teacher.blend.members or len(chosen) <= support.rows:
        return support
    return replace(support, rows=len(chosen), positives=chosen.sum(axis=0).clip(min=1).tolist())


def _check(teacher: Model, pool: Dataset) -> None:
    cells = len(pool) * len(teacher.labels)
    obstacles = {
        "it scores only a shortlist of its labels": teacher.shortlists,
        "its scores are shares that add up to 1": teacher.calibration.distribution,
        "decision=native needs its own head; give it another rule with mlx calibrate": teacher.rule.needs_sets,
        f"its scores of these rows are {cells:,} cells, past the limit of {_MOST_CELLS:,}": cells > _MOST_CELLS,
        f"{pool.source} has fewer than {_FEWEST_ROWS} different rows": len(np.unique(pool.units)) < _FEWEST_ROWS,
    }
    for reason, applies in obstacles.items():
        require(not applies, f"this model cannot be distilled, since {reason}")


def _calibration(scores: HeldOut, of_teacher: Calibration) -> Calibration:
    """The maps under which the student's probabilities match the teacher's, so that the same thresholds suit them."""
    logits, truth = torch.from_numpy(scores.scores).T, torch.from_numpy(scores.truth).T
    terms, centre = (
        torch.stack([logits, torch.ones_like(logits)], dim=2),
        torch.tensor([1.0, 0.0]).repeat(len(truth), 1),
    )
    maps = logistic_regressions(terms, truth, torch.ones_like(truth), centre, torch.tensor(_FIRMNESS).expand_as(centre))
    slope, offset = maps.T.contiguous().numpy()
    return Calibration(slope.clip(min=0.1), offset, hierarchy=of_teacher.hierarchy, lift=0.5)
