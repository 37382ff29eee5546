"""Pickles of formats 1 and 2, which hold a model's objects themselves, each under the module path of its time."""

import difflib
import inspect
import io
import pickle
import pkgutil
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import joblib
import torch
from joblib.numpy_pickle import NumpyUnpickler

from mlx.base.components import Component
from mlx.base.errors import MlxError, first_line
from mlx.calibration import Decider
from mlx.calibration.weights import Weights
from mlx.datasets import LabelSpace, ReadOptions, Schema
from mlx.encoders.text.sentences import Embedding
from mlx.members import Blend, Member
from mlx.members.features import MAIN, FeatureSet, MemberRecipe
from mlx.members.linear import LinearMember
from mlx.members.neural import NeuralMember
from mlx.model import Model, Support
from mlx.model.identity import derived_id
from mlx.model.migrations import models

_PACKAGES = ("base", "datasets", "encoders", "losses", "heads", "calibration", "members", "model")
_RENAMED = {"Look": "ImageSettings", "_QuickDropout": "QuickDropout", "SharedEncoder": "FeatureSet"}


def unpickled(path: Path) -> Any:
    """Return what a file of pickle or joblib holds, with each model in it as today's `Model`."""
    try:
        with mock.patch.object(NumpyUnpickler, "find_class", _find_class):  # joblib.load takes no unpickler.
            return joblib.load(path)
    except MlxError as error:
        raise MlxError(f"{path}: {error}") from error
    except Exception as error:  # Damage can surface as almost any error.
        raise MlxError(f"{path}: cannot be read as a pickle ({type(error).__name__}: {first_line(error)})") from error


def _find_class(unpickler: pickle.Unpickler, module: str, name: str) -> Any:
    if (module, name) == ("torch.storage", "_load_from_bytes"):  # It would put a GPU's tensors back on a GPU.
        return lambda content: torch.load(io.BytesIO(content), "cpu", weights_only=False)
    if not module.startswith("mlx.") or module == "mlx.estimator":
        return pickle._Unpickler.find_class(unpickler, module, name)  # type: ignore[arg-type]
    if stand_in := {"Model": _Model, "Blend": _Blend, "MemberRecipe": _Recipe, "Component": _Component}.get(name):
        return stand_in
    homes = _homes().get(name := _RENAMED.get(name, name))
    if not homes:
        raise MlxError(f"holds {module}.{name}, which is no part of a model or an estimator")
    return getattr(import_module(difflib.get_close_matches(module, homes, 1, 0)[0]), name)


@cache
def _homes() -> dict[str, list[str]]:
    """The modules that define a class or a function of each name today."""
    homes: dict[str, list[str]] = {}
    for package in (import_module(f"mlx.{name}") for name in _PACKAGES):
        below = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        for module in [package, *(import_module(found.name) for found in below)]:
            for name, value in inspect.getmembers(module):
                if getattr(value, "__module__", None) == module.__name__:
                    homes.setdefault(name, []).append(module.__name__)
    return homes


def _become(stand_in: object, rebuilt: object) -> None:
    """Other objects of the pickle refer to the stand-in already, so it has to turn into the real thing."""
    vars(stand_in).update(vars(rebuilt))
    stand_in.__class__ = type(rebuilt)


class _Component:
    def __setstate__(self, state: dict[str, Any]) -> None:
        part = Component(**state)
        implied = models.implied_head_options(part.name) if part.group == "head" else {}
        _become(self, replace(part, options=implied | part.options))


class _Recipe:
    def __setstate__(self, state: dict[str, Any]) -> None:
        _become(self, MemberRecipe(state["member"], state["encoding"], state["head"]))


class _Blend(torch.nn.Module):
    def __setstate__(self, state: dict[str, Any]) -> None:
        weights = Weights(state["weights"], vars(state["weights"])["rivalry"])
        features = state["others"] | {MAIN: FeatureSet(None, state["encoder"])}  # type: ignore[arg-type]
        _become(self, Blend(features, state["_modules"]["members"], state["recipes"], weights, state["folds"]))


class _Model:
    def __setstate__(self, state: dict[str, Any]) -> None:
        if "archive" in state:
            self.__class__ = Model  # type: ignore[assignment]
            return self.__setstate__(state)
        state = state if "blend" in state else _from_format_1(state)
        labels = state["schema"].labels
        vars(state["schema"])["labels"] = LabelSpace(labels, **getattr(labels, "__dict__", {}))
        calibration, reading = state.pop("calibration"), models.format_2_reading(vars(state["reading"]))
        state |= {
            "decider": Decider(state["blend"].weights, calibration, state.pop("rule")),
            "id": derived_id(calibration.slope, calibration.offset),
            "reading": ReadOptions(**reading),
            "schema": Schema(**vars(state["schema"])),
            "support": Support(**vars(state["support"])),
        }
        return _become(self, Model(**state))


def _from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """It had one network, with an optional "skip path" in it. They become a neural and a linear member."""
    network, architecture = state.pop("network"), models.with_format_1_constants(state["architecture"])
    path = dict(layer.named_buffers()) if (layer := network._modules.pop("skip_path", None)) else {}
    network.shortlist = models.format_1_shortlist(network.heads[0].labels)
    for part in [*network.modules(), state["rule"]]:
        _fill_in(part)
    members: dict[str, Member] = {"neural": NeuralMember().hold(network)}
    if path:
        members["linear"] = LinearMember().hold(
            {"": len(path["weight"])}, torch.cat([path["weight"], path["bias"][None]])
        )
    recipes = {name: MemberRecipe(Component.of("member", name)) for name in members}
    features = {MAIN: FeatureSet(architecture, network.encoders[0])}
    blend = Blend(features, members, recipes, Weights(models.format_1_weights(path)), len(network.heads))
    vars(state["reading"]).update(models.format_1_reading(vars(state["reading"])))
    return state | {"architecture": architecture, "blend": blend}


def _fill_in(part: Any) -> None:
    """Give an encoder, a head or a rule the attributes that format 1 lacked."""
    attributes = vars(part)
    if declared := getattr(part, "constants", None):
        part.constants = {name: models.FORMAT_1_CONSTANTS.get(name, value) for name, value in declared.items()}
    if "look" in attributes:
        part.image_settings = attributes.pop("look")
    if "scaler" in attributes:
        part.scaler.lists = {}
    if "tokenizer" in attributes:
        part.embedding = Embedding(part.pooling)
