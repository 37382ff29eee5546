"""YOLO: each image has a .txt file with a line for each object, which starts with its class's number.

The file lies beside the image, or under labels/ where the image is under images/. An image without one has no labels.
"""

import re
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from mlx.base.errors import MlxError, listing, require
from mlx.datasets.dataset import Dataset
from mlx.datasets.modalities.image import Images
from mlx.datasets.options import ReadOptions, Request
from mlx.datasets.parsing.documents import read_nested
from mlx.datasets.parsing.files import read_lines, visible_files
from mlx.datasets.parsing.label_lists import listed_labels
from mlx.datasets.parsing.label_names import names_by_id
from mlx.datasets.parsing.table import objects
from mlx.datasets.readers.shards import splits_named_by

_OBJECT = re.compile(r"\s*(\d+)(?:\.0+)?(\s+[-+.\deE]+){4,}\s*")
_FILES_OF_NAMES = ("data.yaml", "dataset.yaml", "classes.txt", "obj.names", "classes.names", "labels/classes.txt")
_IMAGES_SAMPLED, _FOLDERS_UP = 200, 3


def recognises(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() in (".yaml", ".yml")
    images = (file for file in path.rglob("*") if file.suffix.lower() in Images.file_suffixes)
    files = filter(Path.is_file, map(_label_file, islice(images, _IMAGES_SAMPLED)))
    return any(_OBJECT.fullmatch(next(read_lines(file, "latin-1"), "")) for file in files)


def roles_in(path: Path, options: ReadOptions) -> list[str]:
    """Return "val" and "test", as far as the data set's YAML file gives them images of their own."""
    train, val, test = map(_settings(path, options).get, ("train", "val", "test"))
    return ["val"] * (val not in (None, "", train)) + ["test"] * (test not in (None, "", train, val))


def read(path: Path, request: Request) -> Dataset:
    options, base = request.options, path if path.is_dir() else path.parent
    settings = _settings(path, options)
    listed = settings.get(request.role) or (settings.get("train") if request.role == "train" else None)
    entries = [listed] if isinstance(listed, str) else listed or ["."]
    images = [image for entry in entries for image in _images(base, entry, settings, options)]
    require(images, f"{path}: holds no images")
    ids = [image.relative_to(base).as_posix() if image.is_relative_to(base) else str(image) for image in images]
    dataset = Dataset(str(path), objects(ids), Images(objects(images)))
    if not request.labelled:
        return dataset
    splits = splits_named_by({Path(name).parent for name in ids})
    advice = "name one folder of images each as data.train, data.val and data.test"
    require(listed or len(splits) < 2, f"{path}: has folders for the splits {listing(sorted(splits))}; {advice}")
    files = list(map(_label_file, images))
    options = replace(options, label_names=names_by_id(options if options.label_names else _with_names(path, options)))
    found = [dict.fromkeys(_classes(file, options.encoding) if file.is_file() else [], 1.0) for file in files]
    require(any(found), f"{path}: none of its images has an object in a file such as {files[0]}")
    return replace(dataset, labels=listed_labels(found, options, str(path), lambda row: str(files[row])))


def _settings(path: Path, options: ReadOptions) -> dict[str, Any]:
    files = [path / name for name in _FILES_OF_NAMES[:2]] if path.is_dir() else [path]
    settings: Any = next((read_nested(file, options.encoding) for file in files if file.is_file()), {})
    require(path.is_dir() or (isinstance(settings, dict) and "names" in settings), f"{path}: is no YOLO data set")
    return settings if isinstance(settings, dict) else {}


def _images(base: Path, entry: str, settings: dict[str, Any], options: ReadOptions) -> list[Path]:
    """An entry is a folder, or a file that lists images. Roboflow starts it with ../ where it means the same folder."""
    roots = [*options.roots, base, base / str(settings.get("path", ""))]
    places = [root / spelled for root in roots for spelled in (entry.removeprefix("../"), entry)]
    if not (place := next(filter(Path.exists, places), None)):
        raise MlxError(f"{base}: has no {entry!r}; if the images lie elsewhere, name their folder with data.root=")
    if place.is_dir():
        return [file for file in visible_files(place) if file.suffix.lower() in Images.file_suffixes]
    names = [line.strip() for line in read_lines(place, options.encoding) if line.strip()]
    return list(map(Path, Images.found(names, [place.parent, *roots], str(place)).items))


def _label_file(image: Path) -> Path:
    parts = list(image.absolute().parts)
    if "images" in parts and not image.with_suffix(".txt").exists():
        parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
    return Path(*parts).with_suffix(".txt")


def _with_names(path: Path, options: ReadOptions) -> ReadOptions:
    folders = [path, *path.absolute().parents][:_FOLDERS_UP]
    files = [path, *(folder / name for folder in folders for name in _FILES_OF_NAMES)]
    return replace(options, label_names=next((str(file) for file in files if file.is_file()), None))


def _classes(file: Path, encoding: str) -> list[str]:
    found = []
    for number, line in enumerate(read_lines(file, encoding), 1):
        if match := _OBJECT.fullmatch(line):
            found.append(match[1])
        elif line.strip():
            raise MlxError(f"{file}, line {number}: {line.strip()[:80]!r} is not a class's number and a box")
    return found
