"""PASCAL VOC: a whole folder, a list under ImageSets/, or images with their XML files beside them.

The labels are the names of an image's objects.
"""

import logging
from pathlib import Path

from mlx.base.errors import MlxError, listing, require
from mlx.base.storage import existing
from mlx.datasets.dataset import Dataset
from mlx.datasets.modalities.image import Images
from mlx.datasets.options import Request
from mlx.datasets.parsing.files import parse_xml, read_lines, visible_files
from mlx.datasets.parsing.label_lists import listed_labels
from mlx.datasets.parsing.table import objects
from mlx.datasets.readers.shards import splits_named_by

log = logging.getLogger(__name__)


def _find_root(path: Path) -> Path | None:
    """The VOC folder that `path` is, or whose ImageSets it is in."""
    candidates = [path] if path.is_dir() else [up.parent for up in path.resolve().parents if up.name == "ImageSets"]
    return next((folder for folder in candidates if (folder / "Annotations").is_dir()), None)


def recognises(path: Path) -> bool:
    return bool(_find_root(path)) or (path.is_dir() and any(map(_describes_an_image, path.rglob("*.xml"))))


def _describes_an_image(file: Path) -> bool:
    suffixes = (spelled for suffix in Images.file_suffixes for spelled in (suffix, suffix.upper()))
    has_image = not file.name.startswith(".") and any(file.with_suffix(suffix).exists() for suffix in suffixes)
    return has_image and parse_xml(file).tag == "annotation"


def read(path: Path, request: Request) -> Dataset:
    require(recognises(path), f"{path}: is not a folder with VOC files in it, nor a list under ImageSets/")
    root = _find_root(path)
    ids, images, files = _listed(path, root, request) if root else _side_by_side(path, request)
    labels = None
    if request.labelled:
        found = (_objects(existing(file)) for file in files)
        labels = listed_labels(found, request.options, str(path), lambda row: str(files[row]))
    return Dataset(str(path), objects(ids), images, labels)


def _listed(path: Path, root: Path, request: Request) -> tuple[list[str], Images, list[Path]]:
    if path.is_dir():
        ids = [file.stem for file in visible_files(root / "Annotations") if file.suffix == ".xml"]
    else:
        ids = [line.strip() for line in read_lines(path, request.options.encoding) if line.strip()]
    (folder,) = request.options.roots or [root / "JPEGImages"]
    images = Images.found(ids, [folder if folder.is_dir() else root], str(path))
    return ids, images, [root / "Annotations" / f"{name}.xml" for name in ids]


def _side_by_side(folder: Path, request: Request) -> tuple[list[str], Images, list[Path]]:
    images = [file for file in visible_files(folder) if file.suffix.lower() in Images.file_suffixes]
    if request.labelled:
        splits = splits_named_by({file.parent.relative_to(folder) for file in images})
        if len(splits) > 1 and request.options.screens_data:
            advice = "name one folder each as data.train, data.val and data.test, or several as data.train=[FOLDER,...]"
            raise MlxError(f"{folder}: has folders for the splits {listing(sorted(splits))}; {advice}")
        if bare := {file for file in images if not file.with_suffix(".xml").exists()}:
            names = listing(sorted(file.relative_to(folder) for file in bare))
            log.warning(f"{folder}: left out {len(bare):,} images that have no XML file beside them: {names}")
            images = [file for file in images if file not in bare]
    ids = [file.relative_to(folder).as_posix() for file in images]
    return ids, Images(objects(images)), [file.with_suffix(".xml") for file in images]


def _objects(file: Path) -> dict[str, float]:
    names = [node.findtext("name", "").strip() for node in parse_xml(file).findall("object")]
    require(all(names), f"{file}: has an object without a name")
    return dict.fromkeys(names, 1.0)
