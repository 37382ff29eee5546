"""The trained whole: predict, save, load."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file, save_file

import mlx
from mlx.architecture import Architecture
from mlx.calibration import Calibration, HeldOut, Rule, Scored
from mlx.components import Choice, Component
from mlx.datasets import ReadOptions, Schema, as_inputs
from mlx.datasets.files import existing
from mlx.encoders import Encoder
from mlx.errors import MlxError, first_line, require
from mlx.hardware import pick_device
from mlx.network import Network
from mlx.storage import replacing, write_json

FORMAT_VERSION = 1
_CHUNK_ROWS = 1024
_CHUNK_CELLS = 1 << 24


class Prediction(NamedTuple):
    """Calibrated log-odds, which rank without saturating, and the chosen labels; both [rows, labels]."""

    logits: np.ndarray
    chosen: np.ndarray

    @property
    def probabilities(self) -> np.ndarray:
        return torch.from_numpy(self.logits).double().sigmoid().numpy()


@dataclass
class Model:
    """Preprocessing, network, calibration and decision rule. `mlx.load` opens a saved one.

    Attributes:
        reading: How the training file was read, which is how new files are read unless told otherwise.
    """

    architecture: Architecture
    schema: Schema
    network: Network = field(repr=False)
    calibration: Calibration = field(repr=False)
    rule: Rule = field(repr=False)
    reading: ReadOptions = field(default_factory=ReadOptions, repr=False)

    @property
    def labels(self) -> list[str]:
        """The label names, in the order of `predict_proba`'s columns."""
        return list(self.schema.labels)

    @property
    def encoder(self) -> Encoder:
        return self.network.encoders[0]

    def predict(self, inputs: Any) -> list[list[str]]:
        """Each row's label names.

        Args:
            inputs: A list of texts, image paths or PIL images; or features as an array, a sparse matrix, a data
                frame or a list of dicts.
        """
        return [self.names(row) for chunk in self.chunks(inputs) for row in chunk.chosen]

    def predict_proba(self, inputs: Any) -> np.ndarray:
        """Calibrated probabilities, [rows, labels]."""
        return self.prediction(inputs).probabilities

    def lines(self, inputs: Any, top: int | None = None) -> Iterator[dict[str, Any]]:
        """For each row, `{"labels": names, "scores": {name: probability}}`, with all scores or the `top` highest."""
        names = np.array(self.schema.labels, object)
        for chunk in self.chunks(inputs):
            shown = (
                torch.from_numpy(chunk.logits).topk(min(top, len(names))).indices.numpy() if top is not None else None
            )
            for row, (chosen, probabilities) in enumerate(zip(chunk.chosen, chunk.probabilities, strict=True)):
                kept = slice(None) if shown is None else shown[row]
                scores = dict(zip(names[kept], probabilities[kept].tolist(), strict=True))
                yield {"labels": self.names(chosen), "scores": scores}

    def names(self, chosen: np.ndarray) -> list[str]:
        return [self.schema.labels[label] for label in np.flatnonzero(chosen)]

    def prediction(self, inputs: Any) -> Prediction:
        shape = (0, len(self.schema.labels))
        chunks = [Prediction(np.empty(shape, np.float32), np.empty(shape, bool)), *self.chunks(inputs)]
        return Prediction(*map(np.concatenate, zip(*chunks, strict=True)))

    def chunks(self, inputs: Any) -> Iterator[Prediction]:
        """Predictions for successive runs of rows, in bounded memory."""
        return map(self.decide, self.raw_chunks(inputs))

    def row_chunks(self, rows: int) -> Iterator[slice]:
        size = max(1, min(_CHUNK_ROWS, _CHUNK_CELLS // len(self.schema.labels)))
        return (slice(start, start + size) for start in range(0, rows, size))

    def raw_chunks(self, inputs: Any, decode: bool = False) -> Iterator[Scored]:
        inputs = as_inputs(inputs, self.schema, self.reading)
        for rows in self.row_chunks(len(inputs)):
            prepared = self.encoder.prepare(inputs[rows])
            yield self.network.score_rows(prepared, np.arange(len(prepared)), decode=decode or self.rule.needs_sets)

    def decide(self, scored: Scored) -> Prediction:
        """From the network's raw scores."""
        logits = self.calibration(torch.from_numpy(scored.values))
        chosen = self.rule(logits, None if scored.sets is None else torch.from_numpy(scored.sets))
        return Prediction(logits.numpy(), chosen.numpy())

    def with_rule(self, decision: Choice, held_out: HeldOut) -> "Model":
        """The same network and probabilities under another rule, fitted on raw scores."""
        architecture = replace(self.architecture, decision=Component.of("decision", decision))
        rule = architecture.decision.build().fit(self.calibration.applied(held_out))
        return replace(self, architecture=architecture, rule=rule)

    def save(self, folder: str | Path) -> None:
        """Write the folder that docs/architecture.md describes. It appears whole or not at all."""
        folder = Path(folder)
        replaceable = not folder.exists() or (folder / "model.json").exists() or not any(folder.iterdir())
        require(replaceable, f"{folder}: holds files that are not a model, which saving would delete")
        with replacing(folder) as draft:
            (draft / "encoder").mkdir(parents=True)
            write_json(draft / "encoder" / "preprocessing.json", self.encoder.save(draft / "encoder"))
            weights = {name: value.cpu().contiguous().clone() for name, value in self.network.state_dict().items()}
            save_file(weights, draft / "weights.safetensors")
            files = sorted(file for file in draft.rglob("*") if file.is_file())
            description = {
                "format_version": FORMAT_VERSION,
                "written_by": f"mlx {mlx.__version__}",
                "architecture": self.architecture.saved(),
                "folds": len(self.network.heads),
                "schema": asdict(self.schema),
                "reading": asdict(self.reading),
                "calibration": self.calibration.state(),
                "rule": self.rule.state(),
                "sha256": {file.relative_to(draft).as_posix(): _sha256(file) for file in files},
            }
            write_json(draft / "model.json", description)
            (draft / "weights.safetensors").chmod((draft / "model.json").stat().st_mode)  # Not for its owner alone.


def load(folder: str | Path, device: str = "auto", trust: Iterable[type | str] = ()) -> Model:
    """Open a saved model, or the model of a run's folder. It needs neither a network nor the training data.

    Args:
        trust: Your own components that the model uses, as classes or dotted paths. No others are imported.
    """
    folder, target = model_folder(folder), pick_device(device)
    try:
        saved = json.loads((folder / "model.json").read_bytes())
        version = saved["format_version"]
        require(
            version <= FORMAT_VERSION, f"has format {version}, but this mlx reads up to {FORMAT_VERSION}; upgrade mlx"
        )
        for name, digest in saved["sha256"].items():
            require((folder / name).is_file(), f"is damaged: {name} is missing")
            require(_sha256(folder / name) == digest, f"is damaged: {name} does not match its checksum")
        with torch.random.fork_rng(devices=[]):  # Building layers draws numbers, which must not shift the caller's.
            model = _rebuilt(folder, saved, trust)
    except MlxError as error:
        raise MlxError(f"{folder}: {error}") from error
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise MlxError(f"{folder}: is damaged: {type(error).__name__} in model.json: {first_line(error)}") from error
    model.network.to(target).eval()
    return model


def model_folder(path: str | Path) -> Path:
    folder = existing(path)
    found = next((place for place in (folder, folder / "model") if (place / "model.json").is_file()), None)
    if found is None:
        raise MlxError(f"{folder}: is not a saved model, since it has no model.json")
    return found


def _rebuilt(folder: Path, saved: dict[str, Any], trust: Iterable[type | str]) -> Model:
    architecture, schema = Architecture.from_saved(saved["architecture"], trust), Schema(**saved["schema"])
    state = json.loads((folder / "encoder" / "preprocessing.json").read_bytes())
    encoder = architecture.encoder.build().restore(state, folder / "encoder")
    copies = [] if encoder.frozen else [encoder.for_another_fold() for _ in range(saved["folds"] - 1)]
    heads = [architecture.build_head(encoder.width, len(schema.labels)) for _ in range(saved["folds"])]
    network = Network([encoder, *copies], heads)
    network.load_weights(load_file(folder / "weights.safetensors"))
    calibration = Calibration.from_state(saved["calibration"])
    require(len(calibration.slope) == len(calibration.offset) == len(schema.labels), "is damaged: labels are missing")
    rule = architecture.decision.build().restore(saved["rule"])
    return Model(architecture, schema, network, calibration, rule, ReadOptions(**saved["reading"]))


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
