"""From data sets to a calibrated model."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mlx.architecture import Architecture
from mlx.calibration import Calibration, HeldOut
from mlx.datasets import Dataset, schema_of
from mlx.datasets.dataset import fingerprint
from mlx.encoders import Encoder, Encoding, Prepared
from mlx.encoders.frozen import Encodings, Replay
from mlx.errors import require
from mlx.hardware import memory_bytes, pick_device
from mlx.heads import Head
from mlx.heads.base import has_many_labels
from mlx.model import Model, Support
from mlx.network import Network
from mlx.training import cluster
from mlx.training.checkpoints import Checkpoints
from mlx.training.folds import Folds, assign_folds
from mlx.training.inheritance import Start
from mlx.training.loop import Loop
from mlx.training.monitor import Monitor
from mlx.training.settings import Settings
from mlx.training.skip_path import add_skip_path

_COPIES_IN_TRAINING = 7  # Weights, gradients, Adam's two moments, and the live, averaged and best snapshots.
_FREE_ON_RESUME = ("device", "compile", "checkpoint_minutes")


@dataclass(frozen=True)
class Fitted:
    """A trained model, and the raw held-out scores that its calibration and rule were fitted on.

    Attributes:
        fold_of_row: [training rows] the fold that each was held out in, or -1.
        held_out: The training rows that have a fold, then the validation rows.
        settings: With every choice filled in.
    """

    model: Model
    held_out: HeldOut
    fold_of_row: np.ndarray
    settings: Settings


def fit(
    train: Dataset,
    val: Dataset | None = None,
    architecture: Architecture | None = None,
    settings: Settings | None = None,
    seed: int = 0,
    monitor: Monitor | None = None,
    checkpoint_folder: Path | None = None,
    resume: bool = False,
    encodings: dict[Any, Encodings] | None = None,
    start: Start | None = None,
) -> Fitted:
    """Train, calibrate and fit the decision rule.

    Args:
        resume: Go on from the checkpoint in `checkpoint_folder`, if there is one.
        encodings: A dict in which calls on the same data set objects share a frozen encoder's outputs.
        start: A trained model to fine-tune, whose preprocessing is kept. The data must have its columns.
    """
    architecture = architecture or (start and start.model.architecture) or Architecture.choose(train.inputs.kind)
    settings, monitor, labels = settings or Settings(), monitor or Monitor(), train.truth
    require(labels.positive_counts.any(), f"{train.source}: has no positive label to learn from")
    require(
        val is None or val.truth.positive_counts.any(), f"{val and val.source}: has no positive label to validate on"
    )
    require(
        not labels.unknown.nnz
        or labels.known_counts.sum() > labels.positive_counts.sum()
        or (labels.matrix.data < 1).any(),
        f"{train.source}: has no known negative to learn from; if a blank means no, say data.blank=negative",
    )
    require(0 <= seed < 2**32, f"seed must lie between 0 and {2**32 - 1}")
    rule, device = architecture.decision.build(), pick_device(settings.device)
    if architecture.loss:
        architecture.loss.build().check(labels)
    rule.check(labels.names)
    rule.check_listing(has_many_labels(len(labels.names)))
    torch.manual_seed(seed)

    encoder: Encoder = architecture.encoder.build()
    count = settings.folds or _default_folds(encoder, train, start)
    fold_of_row = assign_folds(train, count, settings.val_size, val is not None, seed)
    if start:
        fold_of_row = start.keep_folds(train, fold_of_row, count)
        start.restore(encoder)
    else:  # Preprocessing never sees a hold-out. Fold models share one, which sees inputs but no labels.
        encoder.fit(train.inputs if count > 1 else train.inputs[np.flatnonzero(fold_of_row < 0)])
    chosen = replace(settings, folds=count).completed(encoder.recipe(len(train)), device)
    accelerator = cluster.start(device, chosen.precision)
    _check_head_fits(architecture, encoder.width, len(labels.names), chosen, accelerator.device)

    encoders = [encoder] if encoder.frozen else [encoder, *(encoder.for_another_fold() for _ in range(count - 1))]
    if start:
        start.fill_encoders(encoders)
    heads = [architecture.build_head(encoder.width, len(labels.names)) for _ in range(count)]
    network = Network(encoders, heads).to(accelerator.device)

    def prepare(dataset: Dataset) -> Prepared:
        monitor.working("preparing inputs", 0, len(dataset))
        if not encoder.frozen:
            return encoder.prepare(dataset.inputs)
        shared = {} if encodings is None else encodings
        key = (id(dataset), heads[0].uses_tokens, sum(float(weight.detach().sum()) for weight in encoder.parameters()))
        if key not in shared:
            prepared = encoder.prepare(dataset.inputs)
            shared[key] = Encodings(prepared, _encoded(network, prepared, monitor), encoder.width)
        return shared[key]

    folds = Folds(count, fold_of_row, prepare(train), labels, prepare(val) if val else None, val.truth if val else None)
    trained = Network([Replay()], heads).to(accelerator.device) if encoder.frozen else network
    head: Head
    for fold, head in enumerate(heads):
        head.setup(folds.training_labels[fold], partial(trained.pooled, folds.inputs, folds.training_rows[fold], fold))
    if start:
        start.fill_heads(network, folds.training_labels)
    torch.manual_seed(seed + 1 + accelerator.process_index)  # Equal weights on every process, but other dropout.

    checkpoints = None
    if checkpoint_folder:
        size = 20 * sum(parameter.numel() for parameter in trained.parameters())
        identity = _identity(train, val, architecture, chosen, seed) | {"init": start and start.fingerprint()}
        checkpoints = Checkpoints(checkpoint_folder, identity, chosen.checkpoint_minutes, size)
    Loop(trained, folds, chosen, seed, accelerator, monitor, checkpoints).run(resume)

    # Scored anew in fp32, as the saved model will score.
    held_out = folds.held_out(trained, decode=heads[0].decodes())
    if encoder.skip_path_cost and not heads[0].is_distribution:
        monitor.working("solving the skip path", 0, count)
        centre = start.svm_weights(train) if start else None
        held_out = add_skip_path(network, folds, held_out, encoder.skip_path_cost, centre)
    calibration, for_rule = Calibration.fit(held_out, heads[0].is_distribution), held_out
    if rule.fits_on_training_rows:
        rows = np.flatnonzero((fold_of_row < 0) | (count > 1))
        for_rule = HeldOut(cluster.score_together(trained, folds.inputs, rows, None, False), labels[rows])
    rule.fit(calibration.applied(for_rule))
    model = Model(architecture, schema_of(train), network.eval(), calibration, rule, Support.of(labels))
    return Fitted(model, held_out, fold_of_row, chosen)


def _default_folds(encoder: Encoder, train: Dataset, start: Start | None) -> int:
    units = len(train) if train.groups is None else len(set(train.groups))
    is_large = len(train) > 100_000 or has_many_labels(len(train.truth.names))
    usual = len(start.model.network.heads) if start and start.model.encoder.trains_quickly else 5
    return min(usual, units) if encoder.trains_quickly and not is_large else 1


def _encoded(network: Network, prepared: Prepared, monitor: Monitor) -> Iterator[tuple[np.ndarray, Encoding]]:
    done = 0
    for rows, encoding in network.encode_rows(prepared, np.arange(len(prepared))):
        done += len(rows)
        monitor.working("encoding once", done, len(prepared))
        yield rows, encoding


def _check_head_fits(architecture: Architecture, width: int, labels: int, settings: Any, device: torch.device) -> None:
    with torch.device("meta"):
        head = architecture.build_head(width, labels)
    weights = sum(tensor.numel() for tensor in head.state_dict().values())
    needed = 4 * settings.folds * (_COPIES_IN_TRAINING * weights + 3 * settings.batch_size * head.floats_per_row)
    require(
        needed <= memory_bytes(device),
        f"head={architecture.head.name} would need about {needed / 1e9:,.0f} GB for {labels:,} labels at width "
        f"{width:,}, but the {device.type} has {memory_bytes(device) / 1e9:.0f} GB; choose another head or a narrower "
        "encoder, or lower trainer.folds or trainer.batch_size",
    )


def _identity(
    train: Dataset, val: Dataset | None, architecture: Architecture, settings: Any, seed: int
) -> dict[str, Any]:
    """What a resumed run must have in common with the one that was stopped."""
    identity: dict[str, Any] = {"seed": seed, "the number of processes": cluster.process_count()}
    identity |= {"the training data": fingerprint(train), "the validation data": val and fingerprint(val)}
    for group in ("encoder", "head", "loss"):
        if component := getattr(architecture, group):
            identity[group] = component.name
            identity |= {
                f"{group}.{name}": list(v) if isinstance(v, tuple) else v for name, v in component.options.items()
            }
    return identity | {
        f"trainer.{name}": value for name, value in asdict(settings).items() if name not in _FREE_ON_RESUME
    }
