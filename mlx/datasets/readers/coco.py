"""COCO instances JSON. An image's labels are the categories of its annotations."""

from pathlib import Path
from typing import Any

from mlx.base.errors import MlxError, require
from mlx.datasets.dataset import Dataset
from mlx.datasets.modalities.image import Images
from mlx.datasets.options import Request
from mlx.datasets.parsing.label_lists import listed_labels
from mlx.datasets.parsing.table import objects


def read(path: Path, document: dict[str, Any], request: Request) -> Dataset:
    files = _by_id(path, document, "images", "file_name")
    labels = None
    if request.labelled:
        categories = _by_id(path, document, "categories", "name")
        found: dict[int | str, dict[str, float]] = {image: {} for image in files}
        for number, (image, category) in enumerate(_fields(path, document, "annotations", "image_id", "category_id")):
            require(image in files, f"{path}, annotations[{number}]: no image has the id {image!r}")
            require(category in categories, f"{path}, annotations[{number}]: no category has the id {category!r}")
            found[image][categories[category]] = 1.0
        names = list(dict.fromkeys(categories.values()))
        labels = listed_labels(found.values(), request.options, str(path), lambda row: f"{path}, images[{row}]", names)

    # The usual layout has annotations/instances_train2017.json beside train2017/ or images/train2017/.
    split, parent = path.name.partition(".")[0].rpartition("_")[2], path.resolve().parent.parent
    bases = request.options.roots or [path.parent, parent]
    folders = [base / below for base in bases for below in (split, f"images/{split}", "images", "")]
    images = Images.found(list(files.values()), [folder for folder in folders if folder.is_dir()] or bases, str(path))
    return Dataset(str(path), objects(files), images, labels)


def _fields(path: Path, document: dict[str, Any], section: str, *keys: str) -> list[tuple[int | str, ...]]:
    require(isinstance(document.get(section), list), f"{path}: a COCO file needs a list called {section!r}")
    for number, entry in enumerate(document[section]):
        if not (isinstance(entry, dict) and all(isinstance(entry.get(key), int | str) for key in keys)):
            raise MlxError(f"{path}, {section}[{number}]: needs {' and '.join(keys)}")
    return [tuple(entry[key] for key in keys) for entry in document[section]]


def _by_id(path: Path, document: dict[str, Any], section: str, key: str) -> dict[int | str, str]:
    found: dict[int | str, str] = {}
    for number, (identifier, value) in enumerate(_fields(path, document, section, "id", key)):
        require(identifier not in found, f"{path}, {section}[{number}]: repeats the id {identifier!r}")
        found[identifier] = str(value)
    return found
