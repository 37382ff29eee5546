"""PASCAL VOC: a whole folder, or the images that one file under ImageSets/ lists. Labels are the objects' names."""

from pathlib import Path

from mlx.datasets.dataset import Dataset
from mlx.datasets.files import existing, parse_xml, read_lines, visible_files
from mlx.datasets.modalities.image import Images
from mlx.datasets.options import Request
from mlx.datasets.parsing.label_lists import listed_labels
from mlx.datasets.parsing.table import objects
from mlx.errors import require


def find_root(path: Path) -> Path | None:
    """The VOC folder that `path` is, or whose ImageSets it is in."""
    candidates = [path] if path.is_dir() else [up.parent for up in path.resolve().parents if up.name == "ImageSets"]
    return next((folder for folder in candidates if (folder / "Annotations").is_dir()), None)


def read(path: Path, request: Request) -> Dataset:
    root = find_root(path)
    require(root, f"{path}: is not a VOC folder with Annotations/ in it, nor a list under its ImageSets/")
    assert root is not None
    if path.is_dir():
        ids = [file.stem for file in visible_files(root / "Annotations") if file.suffix == ".xml"]
    else:
        ids = [line.strip() for line in read_lines(path, request.options.encoding) if line.strip()]
    folder = Path(request.options.root).expanduser() if request.options.root else root / "JPEGImages"
    images = Images.found(ids, [folder if folder.is_dir() else root], str(path))
    labels = None
    if request.labelled:
        files = [existing(root / "Annotations" / f"{name}.xml") for name in ids]
        labels = listed_labels(map(_objects, files), request.options, str(path), lambda row: str(files[row]))
    return Dataset(str(path), objects(ids), images, labels)


def _objects(file: Path) -> dict[str, float]:
    names = [node.findtext("name", "").strip() for node in parse_xml(file).findall("object")]
    require(all(names), f"{file}: has an object without a name")
    return dict.fromkeys(names, 1.0)
