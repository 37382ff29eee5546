"""Which small network learns a teacher's scores."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from mlx.base.components import Choice
from mlx.base.hub import is_at_hand
from mlx.base.settings import Settings
from mlx.datasets import Features, Images, Inputs, Texts
from mlx.datasets.modalities import modality
from mlx.members.architecture import Architecture, encoder_options
from mlx.training import backbones
from mlx.training.default_backbones import MOST_LABELS_FOR_PATCHES
from mlx.training.options import Options

# Pretrained timm networks, with the megabytes of each.
_IMAGE_MODELS = {
    "resnet18.a1_in1k": 45.5,
    "mobilenetv3_large_100.ra_in1k": 17.5,
    "mobilenetv3_small_100.lamb_in1k": 6.5,
}
_SMALLEST_IMAGE_MODEL = "mobilenetv3_small_050.lamb_in1k"
_IMAGE_SIDE, _RATE_OF_IMAGE_MODEL = 160, 2e-3
_USUAL_TEXT_MB, _LEAST_MB_FOR_PRETRAINED, _MB_BESIDE_EMBEDDINGS = 14.7, 5.0, 1.35


def student_architecture(
    inputs: Inputs, labels: int, given: Mapping[str, Choice | None], max_mb: float | None
) -> Architecture:
    """Return the default student for each kind of input, except where `given` names another encoder."""
    kinds = [kind for kind in dict.fromkeys(inputs.kinds) if kind in _STUDENTS]
    choices = {setting: encoder_options(choice) for setting, choice in given.items() if choice}
    for kind in kinds:
        parts = [part for part in inputs.each_input().values() if part.kind == kind]
        setting = (
            "encoder"
            if len(kinds) == 1 and len(parts) == 1 and len(inputs.each_input()) == 1
            else modality(kind).encoder_setting
        )
        usual = _STUDENTS[kind](parts[0], labels, max_mb and max_mb / len(inputs.each_input()))
        own = choices.get(setting, {})
        choices[setting] = usual | own if own.get("_target_", usual["_target_"]) == usual["_target_"] else own
    head = "instance" if _is_usual_image_student(inputs, given) and labels <= MOST_LABELS_FOR_PATCHES else None
    return Architecture.choose(inputs.kinds, head=head, loss="log_odds", **choices)


def student_settings(inputs: Inputs, options: Options) -> Settings:
    """The usual image student is small and sturdy, and does better at twice the usual rate of a backbone."""
    settings = replace(options.settings, monitor="loss")
    if _is_usual_image_student(inputs, options.components) and not {"lr", "encoder_lr"} & options.trainer.keys():
        return replace(settings, encoder_lr=_RATE_OF_IMAGE_MODEL)
    return settings


def _is_usual_image_student(inputs: Inputs, given: Mapping[str, Choice | None]) -> bool:
    options = {option for choice in given.values() if choice for option in encoder_options(choice)}
    return inputs.kind == Images.kind and not options & {"_target_", "name", "frozen"}


def _for_texts(texts: Inputs, labels: int, max_mb: float | None) -> dict[str, Any]:
    """Where the usual vocabulary does not fit the language or the size, it is made of the rows' own words."""
    name = backbones.ladders(texts)[Texts.kind][0].choice["name"]
    megabytes = min(max_mb - labels * 2.5e-3, _USUAL_TEXT_MB) if max_mb else _USUAL_TEXT_MB
    scale = max(megabytes - _MB_BESIDE_EMBEDDINGS, 0) / (_USUAL_TEXT_MB - _MB_BESIDE_EMBEDDINGS)
    if "multilingual" not in name and megabytes >= _LEAST_MB_FOR_PRETRAINED and is_at_hand(name):
        return {"_target_": "static", "name": name, "dimensions": int(104 * scale)}
    scale = max(megabytes, 0.05) / _USUAL_TEXT_MB
    sizes = {"dimensions": int(96 * scale**0.33), "max_words": int(27_000 * scale**0.67)}
    return {"_target_": "static", "name": None, **sizes, **dict.fromkeys(["hidden", "trigrams"], int(256 * scale**0.5))}


def _for_images(images: Inputs, labels: int, max_mb: float | None) -> dict[str, Any]:
    fitting = (name for name, megabytes in _IMAGE_MODELS.items() if not max_mb or megabytes + labels * 5e-3 <= max_mb)
    return {"_target_": "timm", "name": next(fitting, _SMALLEST_IMAGE_MODEL), "image_size": _IMAGE_SIDE}


def _for_tables(table: Features, labels: int, max_mb: float | None) -> dict[str, Any]:
    columns = (5 if len(table.names) <= 512 else 1) * len(table.names) + 50 * len(table.categories)
    units = min(int((max_mb or 8) * 0.8e6 / 4 / (columns + labels + 1)), 512)
    sizes = {"hidden": max(units - units // 4, 1), "linear": units // 4}
    return {"_target_": "mlp", **sizes, "dropout": 0.1, "input_dropout": 0.05, "skip_path": False}


_STUDENTS: dict[str, Callable[..., dict[str, Any]]] = {
    Texts.kind: _for_texts,
    Images.kind: _for_images,
    Features.kind: _for_tables,
}
