"""A saved model as one ONNX file, checked against PyTorch before it is kept."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mlx.datasets import Inputs, as_inputs
from mlx.errors import MlxError, first_line, require
from mlx.export.entrances import Entrance, entrance_for
from mlx.model import Model
from mlx.network import SHORTLIST
from mlx.storage import replacing

TOLERANCE = 1e-4  # Of a probability.
_LARGEST_FILE = 2**31


class Checked(NamedTuple):
    rows: int
    largest_difference: float
    inputs: list[str]
    outputs: list[str]


class _Graph(nn.Module):
    def __init__(self, model: Model, entrance: Entrance, names: list[str]) -> None:
        super().__init__()
        self.network, self.entrance, self.names = model.network, entrance, names
        self.calibration, self.rule = model.calibration, model.rule

    def forward(self, tensors: list[Tensor]) -> tuple[Tensor, ...]:
        batch = self.entrance(dict(zip(self.names, tensors, strict=True)))
        scores, sets = self.network.score(batch, decode=self.rule.needs_sets)
        columns = None
        if self.network.shortlists:
            scores, columns = scores.topk(SHORTLIST)
            sets = None if sets is None else sets.gather(1, columns)
        logits = self.calibration(scores, columns)
        return logits.sigmoid(), self.rule(logits, sets, columns), *([] if columns is None else [columns])


def feed(model: Model, inputs: Any) -> dict[str, np.ndarray]:
    """The arrays that the model's ONNX file takes, from whatever `model.predict` takes."""
    return entrance_for(model).feed(as_inputs(inputs, model.schema, model.reading))


def export(model: Model, path: str | Path, sample: Inputs | None = None) -> Checked:
    """Write `path`, if onnxruntime agrees with the model on `sample`, by default on generated inputs.

    The model must be on the CPU.
    """
    parts = " ".join(f"{group}={getattr(model.architecture, group).name}" for group in ("encoder", "head", "decision"))
    reason = model.network.heads[0].unexportable
    require(not reason, f"head={model.architecture.head.name} cannot be exported to ONNX: {reason}")
    size = sum(tensor.nbytes for tensor in model.network.state_dict().values())
    require(size < _LARGEST_FILE, f"{parts} cannot be exported: its {size / 1e9:.1f} GB do not fit one ONNX file")
    entrance = entrance_for(model)
    sample = entrance.probes() if sample is None else sample
    example = entrance.feed(sample[np.arange(2) % len(sample)])
    outputs = ["probabilities", "decisions", *["label_ids"] * model.network.shortlists]
    metadata = {"labels": model.labels, "kind": model.schema.kind, **entrance.metadata()}
    try:
        with _quietly():
            program: Any = torch.onnx.export(
                _Graph(model, entrance, list(example)).eval(),
                (list(map(torch.from_numpy, example.values())),),
                input_names=list(example),
                output_names=outputs,
                dynamic_shapes=([entrance.free_axes] * len(example),),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise MlxError(f"{parts} cannot be exported to ONNX: {first_line(error.__cause__ or error)}") from error
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of the machine that exported.
    with replacing(Path(path)) as draft:
        draft.write_bytes(program.model_proto.SerializeToString())
        try:
            difference = _largest_difference(model, draft, sample)
        except MlxError as error:
            raise MlxError(f"{parts} cannot be exported to ONNX: {error}; nothing was written") from error
    return Checked(len(sample), difference, list(example), outputs)


def _largest_difference(model: Model, path: Path, sample: Inputs) -> float:
    """On a batch of one row, and on batches of other sizes than the one that was traced."""
    import onnxruntime

    largest, batches = 0.0, [sample[:1], *(sample[start : start + 37] for start in range(0, len(sample), 37))]
    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        answers = [session.run(None, feed(model, rows)) for rows in batches]
    except Exception as error:  # onnxruntime's errors have no base class of their own.
        raise MlxError(f"onnxruntime fails on it ({first_line(error)})") from error
    for rows, (probabilities, decisions, *listed) in zip(batches, answers, strict=True):
        expected = model.prediction(rows)
        require(probabilities.shape == decisions.shape == expected.logits.shape, "its outputs have the wrong shape")
        difference = float(np.abs(probabilities - expected.probabilities).max())
        require(difference <= TOLERANCE, f"its probabilities differ from PyTorch's by {difference:.2g}")
        # A score within rounding of its cut may fall on either side; so may a shortlist's near ties.
        agrees, columns = decisions == expected.chosen, torch.from_numpy(listed[0]) if listed else None
        if listed:
            require((listed[0] == expected.columns).mean() > 0.9, "it lists other labels than PyTorch")
        if not model.rule.needs_sets:
            logits = torch.from_numpy(probabilities).logit(1e-7)
            for nudge in (-TOLERANCE, TOLERANCE):
                agrees |= decisions == model.rule(logits + nudge, None, columns).numpy()
        require(agrees.all(), f"{(~agrees).sum():,} of its decisions differ from PyTorch's")
        largest = max(largest, difference)
    return largest


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals, about which a user can do nothing."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield
    finally:
        logging.disable(before)
