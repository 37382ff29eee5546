"""A saved model as one ONNX file, checked against PyTorch before it is kept."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mlx.base.errors import MlxError, first_line, require
from mlx.datasets import Inputs, as_inputs
from mlx.encoders import Encoder
from mlx.encoders.base import with_prefix
from mlx.encoders.onnx_adapters import OnnxAdapter
from mlx.model import Model

TOLERANCE = 1e-4  # Of a probability.
ROWS_CHECKED = 256
_LARGEST_FILE = 2**31


class Checked(NamedTuple):
    rows: int
    largest_difference: float
    inputs: list[str]
    outputs: list[str]
    quality: dict[str, dict[str, float]] | None = None
    is_int8: bool = False


class _Graph(nn.Module):
    """The whole model, from the arrays of `feed` to probabilities and decisions."""

    def __init__(self, model: Model, example: Inputs) -> None:
        super().__init__()
        self.blend, self.calibration, self.rule = model.blend, model.calibration, model.rule
        self.prefixes, adapters = zip(*adapters_of(model).items(), strict=True)
        self.adapters: Any = nn.ModuleList(adapters)
        self.arrays = [adapter.feed(example) for adapter in adapters]

    def forward(self, tensors: list[Tensor]) -> tuple[Tensor, ...]:
        batch: dict[str, Tensor] = {}
        remaining = iter(tensors)
        for prefix, adapter, names in zip(self.prefixes, self.adapters, self.arrays, strict=True):
            batch |= with_prefix(adapter({name: next(remaining) for name in names}), prefix)
        scores, sets, columns = self.blend.listed(batch, decode=self.rule.needs_sets)
        logits = self.calibration(scores, columns)
        chosen = self.rule(logits, sets, columns)
        extras = (columns, self.rule.undecided(logits, chosen, columns))
        return logits.sigmoid(), chosen, *(extra for extra in extras if extra is not None)

    def free_axes(self) -> list[dict[int, str]]:
        """The rows are the same for all encoders, but each has its own number of tokens."""
        return [
            {
                axis: f"{size}_of_{index}" if size != "batch" and index else size
                for axis, size in adapter.free_axes(name).items()
            }
            for index, (adapter, names) in enumerate(zip(self.adapters, self.arrays, strict=True))
            for name in names
        ]


def adapters_of(model: Model) -> dict[str, OnnxAdapter]:
    return {prefix: encoder.onnx_adapter(model.schema) for prefix, encoder in model.blend.encoders().items()}


def feed(model: Model, inputs: Any) -> dict[str, np.ndarray]:
    """Return the arrays that the model's ONNX file takes, from whatever `model.predict` takes."""
    given = as_inputs(inputs, model.schema, model.reading)
    arrays = (with_prefix(adapter.feed(given), prefix) for prefix, adapter in adapters_of(model).items())
    return {name: array for named in arrays for name, array in named.items()}


def write_graph(model: Model, path: Path, sample: Any, more: dict[str, Any] | None = None) -> Checked:
    """Write a model that is on the CPU, and raise unless onnxruntime agrees with it. `more` is further metadata."""
    if sample is not None:
        sample = as_inputs(sample, model.schema, model.reading)[:ROWS_CHECKED]
        require(len(sample), "the sample has no rows")
    parts = " ".join(f"{name}={part.title}" for name, part in model.architecture.components.items() if name != "loss")
    for name, member in model.blend.members.items():
        owner = f"head={model.architecture.head.name}" if member.leads else f"the {name} member"
        advice = "; mlx calibrate members=[...] keeps the others" if len(model.members) > 1 else ""
        require(not member.unexportable, f"{owner} cannot be exported to ONNX: {member.unexportable}{advice}")
    for encoder in (module for module in model.blend.modules() if isinstance(module, Encoder) and module.unexportable):
        raise MlxError(f"{parts} cannot be exported to ONNX: {encoder.unexportable}")
    size = sum(tensor.nbytes for tensor in [*model.blend.parameters(), *model.blend.buffers()])
    require(size < _LARGEST_FILE, f"{parts} cannot be exported: its {size / 1e9:.1f} GB do not fit one ONNX file")
    sample = model.encoder.onnx_adapter(model.schema).probes() if sample is None else sample
    first_rows = sample[np.arange(2) % len(sample)]
    reviews = model.prediction(first_rows).review is not None  # Tracing relies on what a first call sets up.
    graph, example = _Graph(model, first_rows).eval(), feed(model, first_rows)
    outputs = ["probabilities", "decisions", *compress(["label_ids", "review"], [model.shortlists, reviews])]
    metadata = {"labels": model.labels, "kind": model.schema.kind, "id": model.id} | (more or {})
    for prefix, adapter in () if more else adapters_of(model).items():
        metadata |= with_prefix(adapter.metadata(), prefix)
    try:
        program = traced(
            graph, {name: torch.from_numpy(array) for name, array in example.items()}, outputs, graph.free_axes()
        )
    except torch.onnx.OnnxExporterError as error:
        raise MlxError(f"{parts} cannot be exported to ONNX: {first_line(error.__cause__ or error)}") from error
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    path.write_bytes(program.model_proto.SerializeToString())
    try:
        difference = _largest_difference(model, path, sample)
    except MlxError as error:
        raise MlxError(f"{parts} cannot be exported to ONNX: {error}; nothing was written") from error
    return Checked(len(sample), difference, list(example), outputs)


def traced(graph: nn.Module, example: dict[str, Tensor], outputs: list[str], free_axes: list[dict[int, str]]) -> Any:
    """Return the ONNX program of a module that takes its inputs as one list."""
    with quietly(), _without_stack_traces():
        program: Any = torch.onnx.export(
            graph,
            (list(example.values()),),
            input_names=list(example),
            output_names=outputs,
            dynamic_shapes=(free_axes,),
            verbose=False,
            optimize=False,
        )
        _simplify(program.model)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of the machine that exported.
    return program


def _simplify(graph: Any) -> None:
    """The exporter's own search for patterns would take longer than all the rest, and a runtime repeats it anyway."""
    from onnx_ir.passes import common
    from onnxscript import optimizer

    optimizer.fold_constants(graph)
    for step in (
        common.RemoveUnusedNodesPass,
        common.LiftConstantsToInitializersPass,
        common.DeduplicateInitializersPass,
    ):
        step()(graph)


def _largest_difference(model: Model, path: Path, sample: Inputs) -> float:
    """On a batch of one row, and on batches of other sizes than the one that was traced."""
    import onnxruntime

    parts = model.blend.prepare(sample).like_lengths(np.arange(len(sample)), 37)
    largest, batches = 0.0, [sample[:1], *(sample[rows] for rows in parts)]
    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        answers = [session.run(None, feed(model, rows)) for rows in batches]
    except Exception as error:  # onnxruntime's errors have no base class of their own.
        raise MlxError(f"onnxruntime fails on it ({first_line(error)})") from error
    for rows, (probabilities, decisions, *listed) in zip(batches, answers, strict=True):
        expected = model.prediction(rows)
        review = None if expected.review is None else listed.pop()
        require(probabilities.shape == decisions.shape == expected.logits.shape, "its outputs have the wrong shape")
        difference = float(np.abs(probabilities - expected.probabilities).max())
        require(difference <= TOLERANCE, f"its probabilities differ from PyTorch's by {difference:.2g}")
        # A score within rounding of its cut may fall on either side; so may a shortlist's near ties.
        agrees, columns = decisions == expected.chosen, torch.from_numpy(listed[0]) if listed else None
        if listed:
            gaps = np.abs(np.diff(probabilities, prepend=np.inf, append=probabilities[:, -1:]))
            is_tied = np.minimum(gaps[:, :-1], gaps[:, 1:]) <= TOLERANCE
            is_tied[:, (model.blend.shortlist or 1) - 1] = True  # Added labels come after the members' last entry.
            require(((listed[0] == expected.columns) | is_tied).all(), "it lists other labels than PyTorch")
        if not model.rule.needs_sets:
            logits = torch.from_numpy(probabilities).logit(1e-7)
            for nudge in (-TOLERANCE, TOLERANCE):
                agrees |= decisions == model.rule(logits + nudge, None, columns).numpy()
        require(agrees.all(), f"{(~agrees).sum():,} of its decisions differ from PyTorch's")
        if review is not None:
            near = (torch.from_numpy(probabilities).logit(1e-7) + nudge for nudge in (-TOLERANCE, TOLERANCE))
            others = [model.rule.undecided(nudged, torch.from_numpy(decisions), columns) for nudged in near]
            is_same = np.any([review == np.asarray(variant) for variant in [expected.review, *others]], axis=0)
            require(is_same.all(), "it sends other labels to review than PyTorch")
        largest = max(largest, difference)
    return largest


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter warns of its own internals, about which a user can do nothing."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield
    finally:
        logging.disable(before)


@contextmanager
def _without_stack_traces() -> Iterator[None]:
    """The tracer would look up a stack trace for every node, none of which goes into the file."""
    from torch.fx import config

    before = getattr(config, "do_not_emit_stack_traces", False)
    config.do_not_emit_stack_traces = True
    try:
        yield
    finally:
        config.do_not_emit_stack_traces = before
