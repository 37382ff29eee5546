"""CVAT's XML for images. An image's labels are those of its tags and its shapes."""

from pathlib import Path

from mlx.base.errors import require
from mlx.datasets.dataset import Dataset
from mlx.datasets.modalities.image import Images
from mlx.datasets.options import Request
from mlx.datasets.parsing.files import parse_xml
from mlx.datasets.parsing.label_lists import listed_labels
from mlx.datasets.parsing.table import objects
from mlx.datasets.readers.shards import splits_named_by

FILE_NAME = "annotations.xml"


def roles_in(path: Path) -> list[str]:
    """Return "val" and "test", as far as the export has subsets of those names."""
    subsets = {_role(image.get("subset", "")) for image in parse_xml(_file(path)).findall("image")}
    return [role for role in ("val", "test") if role in subsets and "train" in subsets]


def read(path: Path, request: Request) -> Dataset:
    root = parse_xml(path := _file(path))
    images = root.findall("image")
    require(root.tag == "annotations" and images, f"{path}: lists no image; export it as 'CVAT for images'")
    if len({_role(image.get("subset", "")) for image in images}) > 1 and request.role in ("train", "val", "test"):
        images = [image for image in images if _role(image.get("subset", "")) == request.role]
    names = [image.get("name", "") for image in images]
    require(all(names), f"{path}: has an image without a name")
    below = ["images", *dict.fromkeys(f"images/{image.get('subset')}" for image in images), ""]
    folders = [base / folder for base in request.options.roots or [path.parent] for folder in below]
    inputs = Images.found(names, [folder for folder in folders if folder.is_dir()] or folders[-1:], str(path))
    if not request.labelled:
        return Dataset(str(path), objects(names), inputs)
    found = [{label.strip(): 1.0 for shape in image if (label := shape.get("label"))} for image in images]
    declared = [label.findtext("name", "").strip() for label in root.iterfind("meta/*/labels/label")]
    declared = list(dict.fromkeys([*filter(None, declared), *sorted({name for row in found for name in row})]))
    labels = listed_labels(found, request.options, str(path), lambda row: f"{path}, image {names[row]!r}", declared)
    return Dataset(str(path), objects(names), inputs, labels)


def _file(path: Path) -> Path:
    return path / FILE_NAME if path.is_dir() else path


def _role(subset: str) -> str:
    return min(splits_named_by([Path(subset)]), default="train").replace("dev", "val")
