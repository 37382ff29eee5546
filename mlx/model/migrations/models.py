"""Model folders of formats 1 and 2."""

from typing import Any

from torch import Tensor

from mlx.base.components import Component
from mlx.calibration.weights import Weight
from mlx.members.architecture import GROUPS, Architecture
from mlx.model.identity import derived_id

# Format 1 left these numbers in the source. They are its values, and must never change.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
FORMAT_1_CONSTANTS = {
    "ramp_centres": [-1.5, -0.5, 0.5, 1.5],
    "most_ramped_columns": 512,
    "output_length": 8.0,
    "token_pattern": rf"([{_UNSPACED}])|((?:[^\W{_UNSPACED}]|[{_MARKS}])+|[!?$%\u2600-\u27bf\U0001f300-\U0001faff])",
    "link_gain": 8.0,
    "recovery_steps": 20,
    "logistic_steps": 6,
    "negligible_mass": 1e-3,
    "largest_set": 100,
    "characters_per_token": 100,
    "merges_spellings": False,
    "drops_unused_columns": False,
    "decodes_quickly": False,
    "measures_bands": False,
    "quick_cpu_steps": False,
}
_FORMAT_1_MANY_LABELS, _FORMAT_1_SHORTLIST = 10_000, 100
_RENAMED_READ_OPTIONS = {"insisted": "explicit_keys", "own_inputs": "custom_inputs"}
_FORMAT_2_AUGMENTATIONS = [("augment", ["flip", "crop"]), ("augment", ["crop"]), ("crop", 0.2)]


def upgraded(saved: dict[str, Any], weights: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the contents of model.json and of weights.safetensors in today's format."""
    if saved["format_version"] == 1:
        saved, weights = _from_format_1(saved, weights)
    return saved if saved["format_version"] > 2 else _from_format_2(saved), weights


def _from_format_2(saved: dict[str, Any]) -> dict[str, Any]:
    """It had no id, and it stored the defaults of its time, which must not pass for settings that the user gave."""
    architecture = saved["architecture"]
    for encoder in [architecture["encoder"], *architecture.get("input_encoders", {}).values()]:
        options = encoder["options"]
        options |= {name: None for name, usual in _FORMAT_2_AUGMENTATIONS if options.get(name) == usual}
    _mark_earlier_heads(saved)
    own_id = derived_id(*saved["sha256"].values(), repr(saved["rule"]), repr(saved["calibration"]))
    return saved | {"id": own_id, "reading": format_2_reading(saved["reading"])}


def _mark_earlier_heads(blend: dict[str, Any]) -> None:
    """A kept member holds a whole blend of its own."""
    heads = [blend["architecture"]["head"], *(member.get("head") for member in blend["members"].values())]
    for head in filter(None, heads):
        head["options"] |= implied_head_options(head["name"])
    for member in blend["members"].values():
        if "members" in member:
            _mark_earlier_heads(member)


def implied_head_options(head: str) -> dict[str, Any]:
    """Return what a head of format 1 or 2 did, in terms of the options that it lacked."""
    return {"learns_given": False} if head in ("glocal", "seq2seq") else {}


def format_2_reading(reading: dict[str, Any]) -> dict[str, Any]:
    reading = {_RENAMED_READ_OPTIONS.get(name, name): value for name, value in reading.items()}
    return reading | {
        name: None for name, usual in {"quoting": True, "long": False}.items() if reading.get(name) is usual
    }


def _from_format_1(saved: dict[str, Any], weights: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """It had one network, with an optional "skip path" in it. They become a neural and a linear member."""
    names = saved["schema"].pop("labels")
    path = {key.removeprefix("skip_path."): weights.pop(key) for key in list(weights) if key.startswith("skip_path.")}
    weights = {f"neural.network.{key}": value for key, value in weights.items()}
    states = {"neural": {"folds": saved["folds"], "labels": len(names), "shortlist": format_1_shortlist(len(names))}}
    if path:
        weights |= {"linear.weight": path["weight"], "linear.bias": path["bias"]}
        states["linear"] = {"widths": {"": len(path["weight"])}, "labels": len(names)}
    members = {
        name: {"recipe": {"name": name, "options": {}}, **vars(weight), "state": states[name]}
        for name, weight in format_1_weights(path).items()
    }
    parts = {group: part and part | {"constants": FORMAT_1_CONSTANTS} for group, part in saved["architecture"].items()}
    saved["reading"] = format_1_reading(saved["reading"])
    return saved | {"architecture": parts, "members": members, "labels": {"names": names}, "importance": {}}, weights


def format_1_weights(skip_path: dict[str, Tensor]) -> dict[str, Weight]:
    if not skip_path:
        return {"neural": Weight()}
    share = float(skip_path["share"])
    return {"neural": Weight(1 - share), "linear": Weight(share, float(skip_path["scale"]))}


def format_1_reading(options: dict[str, Any]) -> dict[str, Any]:
    """The default of `blank` was "unknown", which did not apply to lists of labels, as it does today."""
    return options | {"blank": None} if options["blank"] == "unknown" else options


def with_format_1_constants(architecture: Architecture) -> Architecture:
    """Return the same components with the constants of release 0.1."""
    components: Any = {
        group: (part := getattr(architecture, group))
        and Component(group, part.cls, part.options).with_constants(FORMAT_1_CONSTANTS)
        for group in GROUPS
    }
    return Architecture(**components)


def format_1_shortlist(labels: int) -> int | None:
    return _FORMAT_1_SHORTLIST if labels > _FORMAT_1_MANY_LABELS else None
