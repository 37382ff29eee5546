"""A bundle's weights as 8-bit whole numbers, if its quality holds."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import QuantType, quantize_dynamic

from mlx.base.errors import require
from mlx.calibration import Calibration, Decider, HeldOut, Prediction
from mlx.calibration.cross_fitting import parts_of
from mlx.calibration.given import Fixed
from mlx.datasets import Dataset
from mlx.datasets.learned_rows import TRAINED
from mlx.evaluation import evaluate, score
from mlx.export.graph import Checked, feed, quietly, write_graph
from mlx.model import Model
from mlx.model.identity import derived_id

log = logging.getLogger(__name__)

_MOST_LOSS, _MEASURES, _FEWEST_ROWS = 0.005, ("macro_f1", "micro_f1", "map"), 20
_SQUEEZE = 0.25  # Raw scores come out of a graph as probabilities, which would saturate on large ones.


def quantise(model: Model, path: Path, labelled: Dataset, metadata: dict[str, Any], checked: Checked) -> Checked:
    """Replace the graph at `path` by a quantised one with a decider of its own, unless that is worse on these rows."""
    require(not model.shortlists and not model.rule.needs_sets, "int8=true needs a model that scores every label")
    rows = labelled[np.flatnonzero(model.learned_rows.uses(labelled) < TRAINED)]
    require(
        len(rows) >= _FEWEST_ROWS, f"{labelled.source}: int8=true needs {_FEWEST_ROWS} rows that were not trained on"
    )
    exact, candidate = score(model, rows), path.with_name("candidate.onnx")
    rough = exact.with_scores(_quantised_scores(model, rows, candidate))
    decider, prediction = _refitted(model, exact, rough, rows)
    quality = {
        "fp32": {name: evaluate(model, exact).metrics[name] for name in _MEASURES},
        "int8": {name: evaluate(model, rough, prediction=prediction).metrics[name] for name in _MEASURES},
    }
    if worse := [name for name in _MEASURES if quality["int8"][name] < quality["fp32"][name] - _MOST_LOSS]:
        log.warning(f"int8 loses more than {_MOST_LOSS} of {worse[0]} on {rows.source}, so the bundle stays in fp32")
    else:
        # Activations are scaled batch by batch, so a row goes through alone, and its neighbours cannot change it.
        refitted = replace(model, decider=decider, id=derived_id(model.id, "int8", rough.scores))
        write_graph(refitted, candidate, None, metadata | {"batch_rows": 1})
        _quantised(candidate)
        candidate.replace(path)
    candidate.unlink(missing_ok=True)
    return checked._replace(quality=quality, is_int8=not worse)


def _quantised(path: Path) -> None:
    """Only products with constant weights are quantised, so the runtime first folds what is constant."""
    options, folded = onnxruntime.SessionOptions(), path.with_name("folded.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(folded), 3
    onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    metadata, graph = {entry.key: entry.value for entry in onnx.load(path).metadata_props}, onnx.load(folded)
    folded.unlink()
    del graph.graph.value_info[:]
    large = {weight.name for weight in graph.graph.initializer if np.prod(weight.dims) >= 50_000}
    nodes = [
        node.name for node in graph.graph.node if node.op_type in ("MatMul", "Gemm", "Gather") and large & {*node.input}
    ]
    with quietly():
        quantize_dynamic(
            graph,
            path,
            ["MatMul", "Gather"],
            per_channel=True,
            weight_type=QuantType.QInt8,
            nodes_to_quantize=[*nodes, *(f"{name}_MatMul" for name in nodes), "none"],
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        )
    onnx.helper.set_model_props(graph := onnx.load(path), metadata)
    onnx.save(graph, path)


def _quantised_scores(model: Model, rows: Dataset, path: Path) -> np.ndarray:
    """The blend's raw scores, from a quantised graph whose decider only passes them on."""
    ones = np.ones(len(model.labels), np.float32)
    passing = Decider(
        model.decider.weights, Calibration(_SQUEEZE * ones, 0 * ones), Fixed().restore({"cuts": 0 * ones})
    )
    write_graph(replace(model, decider=passing), path, None)
    _quantised(path)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    found = [session.run(["probabilities"], feed(model, rows.inputs[row : row + 1]))[0] for row in range(len(rows))]
    probabilities = np.vstack(found).clip(1e-30, 1 - 1e-7).astype(float)
    return (np.log(probabilities / (1 - probabilities)) / _SQUEEZE).astype(np.float32)


def _refitted(model: Model, exact: HeldOut, rough: HeldOut, rows: Dataset) -> tuple[Decider, Prediction]:
    """Return the better of two deciders for the quantised scores, with what it makes of rows that it has not seen.

    One maps each label's quantised scores back onto the exact ones, and so keeps what all the held-out rows taught.
    The other is fitted anew on these rows' labels.
    """
    old, (ours, theirs) = model.calibration, (rough.scores, exact.scores)
    gain = theirs.std(axis=0) / np.maximum(ours.std(axis=0), 1e-6)
    shift = theirs.mean(axis=0) - gain * ours.mean(axis=0)
    aligned = replace(
        model.decider, calibration=replace(old, slope=old.slope * gain, offset=old.offset + old.slope * shift)
    )
    fixed = model.unproven_labels(rows.truth)
    anew = aligned.recalibrated(rough, fixed).with_rule(model.rule, rough, fixed)
    candidates = [
        (aligned, aligned(rough.scored)),
        (anew, aligned.cross_fitted(rough, parts_of(rough, np.empty(0, int), rows.units), {}, fixed)),
    ]
    best = max(candidates, key=lambda pair: evaluate(model, rough, prediction=pair[1]).metrics["macro_f1"])
    if best[0] is anew:
        log.info(f"int8 is recalibrated on {rows.source} and fp32 is not; no row is judged by a fit that has seen it")
    return best
