"""A model's folder, which docs/architecture.md describes."""

import hashlib
import json
import shutil
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from mlx.base.components import Component, Trust, as_list
from mlx.base.errors import MlxError, first_line, require
from mlx.base.storage import replacing, sha256, write_json
from mlx.base.version import __version__
from mlx.calibration import Calibration, Decider, Rule
from mlx.calibration.links import LabelLinks
from mlx.calibration.weights import Weight, Weights
from mlx.datasets import LabelSpace, ReadOptions, Schema
from mlx.datasets.learned_rows import LearnedRows
from mlx.members import Blend
from mlx.members.architecture import Architecture
from mlx.members.features import MAIN, FeatureSet, MemberRecipe
from mlx.members.linear.added_labels import AddedLabels
from mlx.members.merged_labels import MergedLabels
from mlx.model.migrations.kept import KeptMember
from mlx.model.migrations.models import upgraded
from mlx.model.profile import Profile
from mlx.model.support import Support

if TYPE_CHECKING:
    from mlx.model import Model

FORMAT_VERSION = 3
_LEARNED_ROWS, _LINKS = "learned_rows.safetensors", "links.safetensors"


def is_model_folder(path: Any) -> bool:
    """Whether `model_folder` would find a model there."""
    is_path = isinstance(path, str | Path)
    return is_path and any(Path(path, name, "model.json").expanduser().is_file() for name in ("", "model"))


def saved_format(folder: Path) -> int:
    """Return the format version of the model in a folder."""
    return json.loads((folder / "model.json").read_bytes())["format_version"]


def refuse_replacing_model(folder: Path, overwrite: bool) -> None:
    """Raise unless the folder is empty, its model matches its own checksums, or the user has said `overwrite`."""
    require(not folder.is_file(), f"{folder}: is a file, but a model is a folder; move it")
    if overwrite or not folder.exists() or not any(folder.iterdir()):
        return None
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        saved = json.loads((folder / "model.json").read_bytes())
        if "checksum" in saved:
            return _check_sums(folder, saved)
    raise MlxError(f"{folder}: would be replaced, but is not a model as mlx wrote it; move it, or say overwrite=true")


def write_model(model: "Model", folder: Path, overwrite: bool) -> None:
    refuse_replacing_model(folder, overwrite)
    blend = model.blend
    with replacing(folder) as draft:
        parts = _write_blend(blend, model.architecture, draft)
        weights, copies = _without_copies(blend.saved_weights())
        save_file(
            {name: value.cpu().contiguous().clone() for name, value in weights.items()}, draft / "weights.safetensors"
        )
        save_file(
            {name: torch.tensor(array) for name, array in model.learned_rows.arrays().items()}, draft / _LEARNED_ROWS
        )
        if model.decider.links:
            save_file(model.decider.links.tensors(), draft / _LINKS)
        if model.profile:
            model.profile.save(draft)
        files = sorted(file for file in draft.rglob("*") if file.is_file())
        description = {
            "format_version": FORMAT_VERSION,
            "written_by": f"mlx {__version__}",
            "id": model.id,
            **parts,
            "shared_weights": copies,
            "schema": model.schema.state(),
            "labels": model.label_space.state(),
            "support": asdict(model.support),
            "reading": asdict(model.reading),
            "importance": model.importance,
            "calibration": model.calibration.state(),
            "rule": model.rule.state(),
            "sha256": {file.relative_to(draft).as_posix(): sha256(file) for file in files},
        }
        write_json(draft / "model.json", description | {"checksum": _checksum(description)})
        for file in draft.glob("*.safetensors"):  # They are not for their owner alone.
            file.chmod((draft / "model.json").stat().st_mode)
        carry_over(folder, draft)


def _without_copies(weights: dict[str, torch.Tensor]) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """Return each tensor under one name, such as those of a shared front, and that name for each of its others."""
    first_name: dict[tuple, str] = {}
    copies = {}
    for name, tensor in weights.items():
        first = first_name.setdefault((tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype), name)
        if first != name:
            copies[name] = first
    return {name: tensor for name, tensor in weights.items() if name not in copies}, copies


def _write_blend(blend: Blend, architecture: Architecture, folder: Path) -> dict[str, Any]:
    """Write all of a blend but its weights, and return its part of model.json."""
    for name, (_, encoder) in sorted(blend.features.items()):
        (place := folder / "encoder" / name).mkdir(parents=True)
        write_json(place / "preprocessing.json", encoder.save(place))
    members = {
        name: {
            "recipe": blend.recipes[name].member.saved(),
            "encoding": blend.recipes[name].features,
            "head": (head := blend.recipes[name].head) and head.saved(),
            **blend.weights[name].state(),
            "state": member.save(folder / name),
            **(
                _write_blend(member.blend, member.architecture, folder / name) if isinstance(member, KeptMember) else {}
            ),
        }
        for name, member in blend.members.items()
    }
    return {
        "architecture": architecture.saved(),
        "encodings": {name: parts.saved() for name, (parts, _) in blend.features.items() if name != MAIN},
        "members": members,
        "rivalry": blend.weights.competition_penalty,
        "folds": blend.folds,
        "added": blend.added and blend.added.state(),
        "merges": [merge.state() for merge in blend.merges],
    }


def _read_features(architecture: Architecture, folder: Path) -> FeatureSet:
    state = json.loads((folder / "preprocessing.json").read_bytes())
    return FeatureSet(architecture, architecture.build_encoder().restore(state, folder))


def carry_over(old: Path, new: Path) -> None:
    """Copy the user's own files from a model's folder into the folder that is about to replace it."""
    ours = {"model.json", "weights.safetensors", _LEARNED_ROWS, "encoder/preprocessing.json"}
    with suppress(
        OSError, ValueError, KeyError, TypeError
    ):  # A damaged list: the files that every model has are still known.
        ours |= set(json.loads((old / "model.json").read_bytes())["sha256"])
    for path in sorted(old.rglob("*")):
        name = path.relative_to(old).as_posix()
        if path.is_dir() and not path.is_symlink():
            if not name.startswith(("encoder/", "kept")) or not any(file.startswith(f"{name}/") for file in ours):
                (new / name).mkdir(parents=True, exist_ok=True)
        elif name not in ours:
            require(
                not (new / name).exists(), f"{path}: is not the old model's, but the new one has that name; move it"
            )
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, new / name, follow_symlinks=False)


def read_model(folder: Path, trust: Trust) -> dict[str, Any]:
    """Return the fields of the `Model` that a folder holds, on the CPU."""
    try:
        saved = json.loads((folder / "model.json").read_bytes())
        version = saved["format_version"]
        require(
            version <= FORMAT_VERSION, f"has format {version}, but this mlx reads up to {FORMAT_VERSION}; upgrade mlx"
        )
        _check_sums(folder, saved)
        saved, weights = upgraded(saved, load_file(folder / "weights.safetensors"))
        with torch.random.fork_rng(devices=[]):  # Building layers draws numbers, which must not shift the caller's.
            return _rebuilt(folder, saved, weights, as_list(trust))
    except MlxError as error:
        raise MlxError(f"{folder}: {error}") from error
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise MlxError(f"{folder}: is damaged: {type(error).__name__} in model.json: {first_line(error)}") from error


def _check_sums(folder: Path, saved: dict[str, Any]) -> None:
    is_whole = saved["format_version"] == 1 or saved["checksum"] == _checksum(saved)
    require(is_whole, "is damaged: model.json was changed after it was written; mlx calibrate sets new thresholds")
    require("weights.safetensors" in saved["sha256"], "is damaged: model.json has no checksum of the weights")
    for name, digest in saved["sha256"].items():
        require((folder / name).is_file(), f"is damaged: {name} is missing")
        require(sha256(folder / name) == digest, f"is damaged: {name} does not match its checksum")


def _rebuilt(folder: Path, saved: dict[str, Any], weights: dict[str, Any], trust: list[type | str]) -> dict[str, Any]:
    architecture, labels = Architecture.from_saved(saved["architecture"], trust), LabelSpace.from_state(saved["labels"])
    blend = _read_blend(folder, saved, architecture, trust)
    blend.load_weights(weights | {name: weights[first] for name, first in saved.get("shared_weights", {}).items()})
    calibration, rule = (
        Calibration.from_state(saved["calibration"]),
        architecture.decision.build().restore(saved["rule"]),
    )
    _check_sizes(len(labels), calibration, rule, saved["support"])
    filters = load_file(folder / _LEARNED_ROWS) if _LEARNED_ROWS in saved["sha256"] else {}
    links = (
        LabelLinks(**{name: tensor.clone() for name, tensor in load_file(folder / _LINKS).items()})
        if _LINKS in saved["sha256"]
        else None
    )
    return {
        "id": saved["id"],
        "learned_rows": LearnedRows.from_arrays({name: tensor.numpy().copy() for name, tensor in filters.items()}),
        "architecture": architecture,
        "schema": Schema.from_state(saved["schema"], labels),
        "blend": blend,
        "decider": Decider(blend.weights, calibration, rule, links),
        "support": Support(**saved["support"]),
        "reading": ReadOptions(**saved["reading"]),
        "importance": saved["importance"],
        "profile": Profile.load(folder) if Profile.FILE in saved["sha256"] else None,
    }


def _read_blend(folder: Path, saved: dict[str, Any], architecture: Architecture, trust: list[type | str]) -> Blend:
    further = {name: Architecture.from_saved(parts, trust) for name, parts in saved.get("encodings", {}).items()}
    features = {
        name: _read_features(parts, folder / "encoder" / name)
        for name, parts in (further | {MAIN: architecture}).items()
    }
    members, recipes, weights = {}, {}, {}
    for name, entry in saved["members"].items():
        head = entry.get("head") and Component.from_saved("head", entry["head"], trust)
        recipe = MemberRecipe(Component.from_saved("member", entry["recipe"], trust), entry.get("encoding", MAIN), head)
        parts, encoder = features[recipe.features]
        member, parts = recipe.member.build(), recipe.architecture(parts)
        if isinstance(member, KeptMember):
            parts = Architecture.from_saved(entry["architecture"], trust)
            member.blend = _read_blend(folder / name, entry, parts, trust)
        members[name] = member.restore(entry["state"], folder / name, parts, encoder)
        recipes[name], weights[name] = recipe, Weight.from_state(entry)
    added = saved.get("added") and AddedLabels(**saved["added"])
    merges = map(MergedLabels.from_state, saved.get("merges", []))
    return Blend(features, members, recipes, Weights(weights, saved.get("rivalry", 0.0)), saved["folds"], added, merges)


def _check_sizes(labels: int, calibration: Calibration, rule: Rule, support: dict[str, Any]) -> None:
    """Format 1 has no checksum of model.json, and one threshold would be broadcast over all the labels."""
    parts = {"calibration slopes": calibration.slope, "calibration offsets": calibration.offset}
    parts |= {"label counts": support["positives"], "thresholds": rule.learned.get("cuts", calibration.slope)}
    for name, values in parts.items():
        require(
            np.shape(values) == (labels,),
            f"is damaged: model.json has {np.size(values):,} {name} for {labels:,} labels",
        )
        require(not np.isnan(values).any(), f"is damaged: one of the {name} in model.json is not a number")
    rule(torch.zeros(1, labels), torch.zeros(1, labels, dtype=torch.bool))


def _checksum(description: dict[str, Any]) -> str:
    """Of all that must fit together. The components are left out, so that a class of one's own can be renamed."""
    covered = {key: value for key, value in description.items() if key not in ("architecture", "checksum")}
    return hashlib.sha256(json.dumps(covered).encode()).hexdigest()
