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
from scipy import sparse

import mlx
from mlx.architecture import Architecture
from mlx.calibration import Calibration, HeldOut, Rule, Scored
from mlx.components import Choice, Component
from mlx.datasets import Labels, ReadOptions, Schema, as_inputs
from mlx.datasets.files import existing
from mlx.encoders import Encoder
from mlx.errors import MlxError, first_line, require
from mlx.hardware import pick_device
from mlx.network import Network
from mlx.storage import replacing, write_json

FORMAT_VERSION = 1
_CHUNK_ROWS = 1024


class Prediction(NamedTuple):
    """Calibrated log-odds, which rank without saturating, and the chosen labels; both shaped as in `Scored`."""

    logits: np.ndarray
    chosen: np.ndarray
    columns: np.ndarray | None = None

    @property
    def probabilities(self) -> np.ndarray:
        return torch.from_numpy(self.logits).double().sigmoid().numpy()

    @property
    def labels(self) -> np.ndarray:
        """The label of each entry."""
        return (
            np.broadcast_to(np.arange(self.logits.shape[1]), self.logits.shape)
            if self.columns is None
            else self.columns
        )

    def matrix(self, values: np.ndarray, labels: int) -> Any:
        """Values for these entries as [rows, labels]: an array, or a sparse one if only shortlists were kept."""
        if self.columns is None:
            return values
        offsets = np.arange(len(values) + 1) * values.shape[1]
        return sparse.csr_array((values.ravel(), self.columns.ravel(), offsets), shape=(len(values), labels))


@dataclass(frozen=True)
class Support:
    """The size of the training data, and each label's number of positives in it."""

    rows: int
    positives: list[int]

    @classmethod
    def of(cls, labels: Labels) -> "Support":
        return cls(len(labels), labels.positive_counts.tolist())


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
    support: Support = field(repr=False)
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
        return [line["labels"] for line in self.lines(inputs, top=0)]

    def predict_proba(self, inputs: Any) -> Any:
        """Calibrated probabilities, [rows, labels]. Past 10,000 labels, a sparse array of each row's highest 100."""
        prediction = self.prediction(inputs)
        return prediction.matrix(prediction.probabilities, len(self.schema.labels))

    def lines(self, inputs: Any, top: int | None = None) -> Iterator[dict[str, Any]]:
        """For each row, `{"labels": names, "scores": {name: probability}}`, with all scores or the `top` highest."""
        names = np.array(self.schema.labels, object)
        for chunk in self.chunks(inputs):
            highest = torch.from_numpy(chunk.logits).topk(min(top or 0, chunk.logits.shape[1])).indices.numpy()
            for labels, chosen, probabilities, own in zip(
                chunk.labels, chunk.chosen, chunk.probabilities, highest, strict=True
            ):
                shown = slice(None) if top is None else own
                scores = dict(zip(names[labels[shown]], probabilities[shown].tolist(), strict=True))
                yield {"labels": names[np.sort(labels[chosen])].tolist(), "scores": scores}

    def names(self, chosen: np.ndarray) -> list[str]:
        """The names that a [labels] mask marks."""
        return [self.schema.labels[label] for label in np.flatnonzero(chosen)]

    def prediction(self, inputs: Any) -> Prediction:
        if chunks := list(self.raw_chunks(inputs)):
            return self.decide(Scored.joined(chunks))
        shape = (0, len(self.schema.labels))
        return Prediction(np.empty(shape, np.float32), np.empty(shape, bool))

    def chunks(self, inputs: Any) -> Iterator[Prediction]:
        """Predictions for successive runs of rows, in bounded memory."""
        return map(self.decide, self.raw_chunks(inputs))

    def row_chunks(self, rows: int) -> Iterator[slice]:
        return (slice(start, start + _CHUNK_ROWS) for start in range(0, rows, _CHUNK_ROWS))

    def raw_chunks(self, inputs: Any, decode: bool = False) -> Iterator[Scored]:
        inputs = as_inputs(inputs, self.schema, self.reading)
        for rows in self.row_chunks(len(inputs)):
            prepared = self.encoder.prepare(inputs[rows])
            yield self.network.score_rows(prepared, np.arange(len(prepared)), decode=decode or self.rule.needs_sets)

    def decide(self, scored: Scored) -> Prediction:
        """From the network's raw scores."""
        logits, chosen = [], []
        for rows in self.row_chunks(len(scored)):  # Some rules take many times the scores' memory.
            own = scored[rows]
            sets, columns = (None if part is None else torch.from_numpy(part) for part in (own.sets, own.columns))
            logits.append(self.calibration(torch.from_numpy(own.values), columns))
            chosen.append(self.rule(logits[-1], sets, columns))
        return Prediction(torch.cat(logits).numpy(), torch.cat(chosen).numpy(), scored.columns)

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
                "support": asdict(self.support),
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
    return Model(
        architecture, schema, network, calibration, rule, Support(**saved["support"]), ReadOptions(**saved["reading"])
    )


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
