"""Setting a network up for the loop: its memory, its starting weights and its checkpoints."""

import logging
from functools import partial
from typing import Any

import torch
from scipy import sparse

from mlx.base.distributed import process_count, process_index
from mlx.base.errors import MlxError, require
from mlx.base.hardware import memory_bytes
from mlx.base.label_map import LabelMap
from mlx.datasets.dataset import fingerprint
from mlx.encoders import Encoder
from mlx.members import torchrun
from mlx.members.base import Job
from mlx.members.folds import Folds
from mlx.members.neural.checkpoints import Checkpoints, StoppedRun
from mlx.members.neural.descriptions import start_from_descriptions
from mlx.members.neural.loop import Loop
from mlx.members.neural.network import Network
from mlx.members.neural.saving import Progress
from mlx.members.settings import ResolvedSettings

log = logging.getLogger(__name__)

_COPIES_IN_TRAINING = 7  # Weights, gradients, Adam's two moments, and the live, averaged and best snapshots.
_SHRINKING = 0.01
_FREE_ON_RESUME = ("device", "compile", "checkpoint_minutes", "eval_batch_size", "workers", "cache_gb", "minutes")


def set_up(network: Network, job: Job, folds: Folds) -> bool:
    """Give `network` its starting weights, and return whether they follow the labels' descriptions."""
    saved = job.previous and job.previous.member.get_submodule("network")
    if isinstance(saved, Network):
        _inherit_encoders(network, saved)
    for encoder in _encoders(network):
        encoder.start_training()
    trained = network.trainable()
    has_learned_features = job.encoder.has_front or not any(
        weight.requires_grad for weight in trained.encoders.parameters()
    )
    for fold, head in enumerate(network.heads):
        for weight in head.weights_to_shrink() if has_learned_features else ():
            weight.data *= _SHRINKING
        if sparse.issparse(features := folds.inputs.matrices().get("")):
            head.setup_features(features, folds.training_rows[fold])
        head.setup(folds.training_labels[fold], partial(trained.pooled, folds.inputs, folds.training_rows[fold], fold))
        if job.encoder.has_instances and folds.inputs.lengths is not None:
            head.setup_instances(folds.inputs.lengths[folds.training_rows[fold]])
    is_described = start_from_descriptions(trained, job, folds.inputs)
    if job.previous and isinstance(saved, Network):
        _inherit_heads(network, saved, job.previous.labels, job)
    return is_described


def run_loop(
    network: Network, job: Job, folds: Folds, start: Progress, settings: ResolvedSettings | None = None
) -> Progress:
    """Train the trainable part of a network in place, by the job's settings unless others are given."""
    settings, checkpoints = settings or job.settings, None
    torch.manual_seed(job.seed + 1 + process_index())  # Equal weights on every process, but other dropout.
    if job.checkpoint_folder:
        size = 20 * sum(parameter.numel() for parameter in network.parameters() if parameter.requires_grad)
        checkpoints = Checkpoints(job.checkpoint_folder, run_identity(job), settings.checkpoint_minutes, size)
    with torchrun.fresh_accelerate_state():
        accelerator = torchrun.start(job.device, settings.precision)
        shared = (settings, job.seed, accelerator, job.listener, checkpoints)
        return Loop(network, folds, *shared, decision=job.architecture.decision, pace=job.pace()).run(start, job.resume)


def finish(network: Network) -> None:
    for encoder in _encoders(network):
        encoder.finish_training()


def _encoders(network: Network) -> list[Encoder]:
    return [module for module in network.modules() if isinstance(module, Encoder)]


def check_memory(job: Job) -> None:
    """Refuse a head that cannot fit, before anything is allocated."""
    width, labels, settings = job.encoder.width, len(job.train.truth.names), job.settings
    with torch.device("meta"):
        head = job.architecture.build_head(width, labels)
    weights = sum(tensor.numel() for tensor in head.state_dict().values())
    needed = 4 * settings.folds * (_COPIES_IN_TRAINING * weights + 3 * settings.batch_size * head.floats_per_row)
    require(
        needed <= (memory := memory_bytes(job.device)),
        f"head={job.architecture.head.title} would need about {needed / 1e9:,.0f} GB for {labels:,} labels at width "
        f"{width:,}, but the {job.device.type} has {memory / 1e9:.0f} GB; choose another head or a narrower "
        "encoder, or lower trainer.folds or trainer.batch_size",
    )


def _inherit_encoders(network: Network, saved: Network) -> None:
    for index, encoder in enumerate(network.encoders):
        # Only the first fold's encoder holds the frozen parts of a fusion.
        weights = saved.encoders[0].state_dict() | saved.encoders[index % len(saved.encoders)].state_dict()
        # With LoRA the folds share their weights, so each must be given those of its saved fold as new tensors.
        inherited = {
            name: _padded(weights[name].to(tensor, copy=True), tensor) for name, tensor in encoder.state_dict().items()
        }
        encoder.load_state_dict(inherited, assign=any(getattr(module, "lora", 0) for module in encoder.modules()))


def _padded(saved: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
    """The terms that a vocabulary has gained start without an effect."""
    return saved if saved.shape == new.shape else torch.cat([saved, torch.zeros_like(new[len(saved) :])])


@torch.no_grad()
def _inherit_heads(network: Network, saved: Network, label_map: LabelMap, job: Job) -> None:
    if type(saved.heads[0]) is not type(network.heads[0]) or not len(label_map.old):
        log.warning("only the encoder starts from the init model, whose head or labels are all different")
        return
    for index, (head, labels) in enumerate(zip(network.heads, job.folds.training_labels, strict=True)):
        # A head suits only the encoder that it was trained with.
        source = 0 if len(network.encoders) == 1 < len(saved.encoders) else index % len(saved.heads)
        try:
            head.cpu().remap(saved.heads[source], label_map, labels)
        except MlxError as error:
            raise MlxError(f"init: {error}") from error
        head.to(network.device)


def run_identity(job: Job) -> dict[str, Any]:
    """Return what a resumed run must have in common with the one that was stopped."""
    identity: dict[str, Any] = {"seed": job.seed, "the number of processes": process_count()}
    by_content = bool(job.resume and (stopped := StoppedRun.in_folder(job.checkpoint_folder)) and stopped.version == 1)
    for name, dataset in {"the training data": job.train, "the validation data": job.val}.items():
        identity[name] = dataset and fingerprint(dataset, by_content)
    for setting, component in job.architecture.components.items():
        if component.group != "decision":
            options = component.identity().items()
            identity |= {setting: component.name, **{f"{setting}.{name}": value for name, value in options}}
    identity |= {
        f"trainer.{name}": value for name, value in job.settings.plain().items() if name not in _FREE_ON_RESUME
    }
    if job.settings.monitor != "auto":  # The rule may then decide which epoch is best.
        identity["decision"] = ascii(job.architecture.decision.saved())
    return identity | {"init": job.start_id}
