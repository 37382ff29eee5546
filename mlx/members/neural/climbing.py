"""Fine-tuning in stages: the head on the frozen backbone, then the top blocks, and then perhaps the whole network.

Each stage starts from the best weights of the one before, and keeps those unless the held-out rows prefer its own.
"""

import logging
import time
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from mlx.base.distributed import from_main, together
from mlx.encoders import Batch, Encoding, Prepared
from mlx.encoders.base import PassThrough
from mlx.heads.instance import Instance
from mlx.members.base import Job
from mlx.members.budget import OutOfTime
from mlx.members.folds import Folds
from mlx.members.listener import RunListener
from mlx.members.neural.checkpoints import StoppedRun
from mlx.members.neural.network import Network
from mlx.members.neural.saving import Progress
from mlx.members.neural.training import run_loop
from mlx.members.settings import ResolvedSettings, resolved

log = logging.getLogger(__name__)

_MOST_ROWS_FOR_HEAD_STAGE = 20_000  # On more, the head has learned by the end of the next stage's warm-up.
_HEAD_EPOCHS, _HEAD_STEPS, _HEAD_RATE = (4, 30), 1000, 4e-3
_FEWEST_EPOCHS = 2
_EPOCHS_WORTH_STARTING = 1.2  # Of the last stage, whose schedule is then shortened to fit the time.
_OPERATIONS_OF_A_SMALL_EPOCH = 4e12  # MiniLM on 3,000 texts of 20 tokens.
_PATCH_SAVING = 2.5  # How much quicker a step is on a share of the patches.


def climb(network: Network, job: Job) -> tuple[Network, Folds]:
    """Train a network whose encoder has a front. Return it or its wholly fine-tuned copy, with the inputs for that."""
    stopped = StoppedRun.in_folder(job.checkpoint_folder if job.resume else None)
    merit, resumes_whole = -np.inf, bool(stopped and stopped.trains_whole)
    if not resumes_whole:
        merit = merit if stopped or job.previous else _fit_heads(network, job)
        log.info(f"fine-tuning the top {_described_blocks(network)}")
        started, settings = time.monotonic(), job.settings
        if may_go_on(network) and _is_small(network, job) and not job.given.epochs:
            settings = replace(settings, epochs=_FEWEST_EPOCHS)  # More would overfit before the last stage.
        progress = run_loop(network.trainable(), job, job.folds, Progress(best_merit=merit), settings)
        if progress.stopping or not _goes_on(network, job, (time.monotonic() - started) / settings.epochs):
            return network, job.folds
        merit = progress.best_merit
    whole = network.unfrozen()
    try:
        progress, folds = train_whole(whole, replace(job, resume=resumes_whole), merit)
    except OutOfTime:
        log.info("trainer.minutes leaves no time for that")
        return network, job.folds
    if progress.best_epoch:
        return whole, folds
    network.load_state_dict(whole.state_dict())
    return network, job.folds


def train_whole(network: Network, job: Job, merit: float = -np.inf) -> tuple[Progress, Folds]:
    """Train an `unfrozen` network. `merit` is that of its starting weights."""
    first = network.encoders[0]
    log.info("fine-tuning the whole network")
    job.listener.stage_started("whole_network")
    job.choose_augmentation(first)
    # The batches stay as they were, so that a run which is resumed on another device has the same steps.
    given = replace(
        job.given, **{name: getattr(job.settings, name) for name in ("folds", "batch_size", "lr", "precision")}
    )
    settings = resolved(given, first.recipe(len(job.train)), job.device)
    usual = settings.epochs // 2  # The earlier stages have done half of the work.
    epochs = job.given.epochs or max(min(usual, job.whole_epochs or usual), _FEWEST_EPOCHS)
    settings = replace(settings, epochs=epochs, eval_batch_size=job.settings.eval_batch_size)
    folds, start = job.folds_for(first), Progress(best_merit=merit, trains_whole=True)
    return run_loop(network.to(job.device).trainable(), job, folds, start, settings), folds


def _described_blocks(network: Network) -> str:
    encoder = network.split_encoders()[0]
    assert encoder.cut
    total = round(len(encoder.cut.blocks) / (1 - encoder.trained_share))
    return f"{total - len(encoder.cut.blocks)} of {total} blocks"


def may_go_on(network: Network) -> bool:
    """Whether the settings allow the last stage."""
    return all(encoder.train_blocks == "auto" for encoder in network.split_encoders())


def _goes_on(network: Network, job: Job, seconds_an_epoch: float) -> bool:
    """Whether to fine-tune the whole network: on a GPU, for few short texts, or where there is time to spare."""
    encoders, budget = network.split_encoders(), job.allowance.budget
    if not may_go_on(network):
        return False
    if not budget.minutes:
        is_affordable = job.device.type != "cpu" or _is_small(network, job)
        return is_affordable if job.whole_epochs is None else job.whole_epochs >= _FEWEST_EPOCHS
    growth = max(
        (_PATCH_SAVING if part.cut.takes_any_patches else 1) / part.trained_share for part in encoders if part.cut
    )
    left = budget.seconds_left() - job.allowance.spared
    return from_main(lambda: _EPOCHS_WORTH_STARTING * growth * seconds_an_epoch < left)


def _is_small(network: Network, job: Job) -> bool:
    """Whether an epoch of the whole network takes only seconds on a CPU. It is counted, since a timing would vary."""
    inputs = job.folds.inputs
    if inputs.lengths is None or inputs.instances is not None or job.encoder.input_encoders():
        return False
    layers = (module for module in network.encoders[0].modules() if isinstance(module, nn.Linear))
    return 6 * inputs.lengths.sum() * sum(layer.weight.numel() for layer in layers) <= _OPERATIONS_OF_A_SMALL_EPOCH


def _fit_heads(network: Network, job: Job) -> float:
    """Fit the heads on the pretrained backbone's output, and return their merit.

    It takes seconds, and so has no checkpoint. The layers that join several inputs have no pretrained output.
    """
    if len(job.train) > _MOST_ROWS_FOR_HEAD_STAGE or job.encoder.input_encoders() or job.cache.lacks_time:
        return -np.inf
    with together():
        inputs = _encoded(job.folds.inputs, network, job)
        val_inputs = job.folds.val_inputs and _encoded(job.folds.val_inputs, network, job)
    folds = replace(job.folds, inputs=inputs, val_inputs=val_inputs)
    epochs = int(np.clip(_HEAD_STEPS * job.settings.batch_size / len(job.train), *_HEAD_EPOCHS))
    usual = {"optimizer": "adamw", "schedule": "linear", "averaging": 0.0, "head_first": 0.0, "compile": False}
    settings = replace(job.settings, epochs=epochs, patience=epochs, lr=_HEAD_RATE, workers=0, **usual)  # type: ignore[arg-type]
    heads = Network([PassThrough()], network.heads, network.shortlist or 0).to(job.device)
    listener = _HeadStage(job.listener)
    quiet = replace(job, listener=listener, checkpoint_folder=None, resume=False)
    merit = run_loop(heads, quiet, folds, Progress(), settings).best_merit
    log.info(f"the head on the frozen backbone has a held-out map of {listener.best_map:.3f}")
    return merit


def _encoded(inputs: Prepared, network: Network, job: Job) -> Prepared:
    """The pretrained backbone's output. `head=instance` gets only its pooled part, which spares a pass."""
    head, encoder = network.heads[0], network.encoders[0]
    is_pooled_enough = not head.uses_tokens or (isinstance(head, Instance) and not encoder.has_instances)
    if not is_pooled_enough:
        encodings: Prepared = job.cache.encodings_of(encoder, inputs, with_tokens=True)
    else:
        vectors = inputs.vectors().get("")
        pooled = torch.tensor(job.cache.encodings_of(encoder, inputs, False).pooled if vectors is None else vectors)
        encodings = _Pooled(pooled)
    encodings.skipped = inputs.skipped
    return encodings


class _Pooled(Prepared):
    """Pooled vectors with one blank token, which adds nothing to the scores of `head=instance`."""

    def __init__(self, pooled: Tensor) -> None:
        self.pooled = pooled

    def __len__(self) -> int:
        return len(self.pooled)

    def batch(self, rows: np.ndarray, augmentation_seed: tuple[int, ...] | None = None) -> Batch:
        pooled = self.pooled[rows]
        return Encoding(pooled, 0 * pooled[:, None], torch.ones(len(rows), 1, dtype=torch.bool)).as_batch()


class _HeadStage(RunListener):
    """Shows the head stage as one task, and keeps its many short epochs out of the run's curves and callbacks."""

    best_map = 0.0

    def __init__(self, listener: RunListener) -> None:
        self.listener = listener

    def started(self, settings: ResolvedSettings, steps_per_epoch: int, first_step: int) -> None:
        self.epochs = settings.epochs

    def validated(self, step: int, epoch: int, metrics: dict[str, float], is_best: bool) -> None:
        self.best_map = metrics["map"] if is_best else self.best_map
        self.listener.working("fitting the head", epoch, self.epochs)
