"""What the tasks share: sorting flat arguments into settings, and opening a model with the files to give it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from mlx.base.components import CONFIGS, Trust, builtin_config
from mlx.base.errors import listing, nearest, require
from mlx.base.ownership import stored_config
from mlx.base.settings import Settings
from mlx.datasets import ReadOptions
from mlx.datasets.modalities import modalities
from mlx.datasets.sources import Sources, named_files
from mlx.datasets.values import is_instance
from mlx.model import Model, as_model
from mlx.runs import records
from mlx.runs.run import Run

Columns = str | Sequence[str] | None
AnyModel = Model | Run | str | Path
_SPLIT_OF_KEY = {"train": "train", "validation": "val", "valid": "val", "val": "val", "dev": "val", "test": "test"}


class SortedSettings(NamedTuple):
    """The `data.*` settings, the `trainer.*` settings and the inputs' encoders, each as far as it was given."""

    data: dict[str, Any]
    trainer: dict[str, Any]
    encoders: dict[str, Any]


def sorted_settings(task: Callable[..., Any], settings: Mapping[str, Any]) -> SortedSettings:
    """Sort the arguments that a task takes by their last names."""
    given = {name: value for name, value in settings.items() if value is not None}
    trainer = given.pop("trainer", {})
    require(isinstance(trainer, Mapping), "trainer= must be a dict of settings, such as {'epochs': 5}")
    groups = (
        {*builtin_config("data/files"), *(modalities().keys() - {"combined"} - set(vars(ReadOptions())))},
        {item.name for item in fields(Settings)},
        {modality.encoder_setting for modality in modalities().values()},
    )
    known = set().union(*groups)
    for name in given:
        advice = nearest(name, [*(task.__kwdefaults__ or ()), *sorted(known)])
        require(name in known, f"mlx.{task.__name__} has no argument {name!r}; {advice}")
    data, named, encoders = ({name: given[name] for name in given if name in group} for group in groups)
    require(not named.keys() & trainer, f"{listing(named.keys() & trainer)} is given both by itself and in trainer=")
    if name := data.pop("benchmark", None):
        names = sorted(file.stem for file in (CONFIGS / "data").glob("*.yaml") if file.stem != "files")
        require(name in names, f"there is no benchmark {name!r}; {nearest(str(name), names)}")
        data = {key: value for key, value in builtin_config(f"data/{name}").items() if key != "defaults"} | data
    return SortedSettings(data, {**trainer, **named}, encoders)


def split_settings(data: Any, val: Any, test: Any) -> dict[str, Any]:
    """Return the rows of each split. A Hugging Face `DatasetDict` brings several."""
    given = {"train": data}
    if is_instance(data, "datasets", "DatasetDict"):
        given = {_SPLIT_OF_KEY.get(name, name): rows for name, rows in data.items()}
        is_clear = len(given) == len(data) and "train" in given and given.keys() <= {"train", "val", "test"}
        require(is_clear, f"the DatasetDict has the splits {listing(data)}; pass data, val= and test= one by one")
    return given | {split: rows for split, rows in {"val": val, "test": test}.items() if rows is not None}


def opened(
    task: Callable[..., Any], model: AnyModel, trust: Trust, settings: Mapping[str, Any]
) -> tuple[Model, Sources]:
    """Return the model of a task that trains nothing, and the files of its `data.*` settings."""
    data, trainer, encoders = sorted_settings(task, settings)
    advice = "for another device or precision, open the model with mlx.load"
    require(not trainer | encoders, f"{listing(trainer | encoders)} has no effect on a trained model; {advice}")
    model = as_model(model, trust=trust)
    return model, sources_for(model, data)


def sources_for(model: Model, data: Mapping[str, Any]) -> Sources:
    """Return the files to give a model, to be read as its training data was. No output may replace that data."""
    folder = records.run_folder(model)
    trained_on = named_files(stored_config(folder).get("data", {})) if folder else []
    sources = Sources.of(data, model.reading)
    return replace(sources, also_protected=[*sources.also_protected, *trained_on])
