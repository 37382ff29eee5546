"""The files that a setting names: a list of them, a glob, or a folder of shards."""

import glob
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from mlx.base.errors import listing, override, require
from mlx.base.storage import existing
from mlx.datasets.modalities import modalities
from mlx.datasets.parsing.files import uncompressed_name, visible_files

Paths = str | Path | Sequence[str | Path]

_LONGEST_NAME = 255
_SHARDS = {".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".pq", ".xlsx", ".arff", ".svm"}
_NOT_SHARDS = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}
_SPLIT_WORD = re.compile(r"(?<![a-z])(train|val|dev|test)(?:ing|id|idation)?(?![a-z])")


def expand(paths: Paths) -> list[Path]:
    """Return the files that a setting names, in order. A folder of images or texts stays one path."""
    named = [paths] if isinstance(paths, str | Path) else paths
    is_text = any(len(part.encode(errors="replace")) > _LONGEST_NAME for path in named for part in Path(path).parts)
    require(not is_text, "a list of strings is taken for files; put texts in a DataFrame, or in a list of dicts")
    found = [path for pattern in named for path in _expanded(Path(pattern).expanduser())]
    require(found, "the list of files is empty")
    require(len({path.resolve() for path in found}) == len(found), f"{listing(found)}: names one file twice")
    return found


def _expanded(path: Path) -> list[Path]:
    if not path.exists() and re.search(r"[*?[]", str(path)):
        matches = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207 (Path.glob takes no absolute pattern)
        require(matches, f"{path}: no file matches")
        return list(map(Path, matches))
    files = visible_files(path) if existing(path).is_dir() else []
    shards = [file for file in files if uncompressed_name(file).suffix.lower() in _SHARDS]
    shards = [file for file in shards if file.name not in _NOT_SHARDS and not file.name.startswith(("_", "~$"))]
    suffixes = {suffix for reader in modalities().values() for suffix in reader.file_suffixes}
    items = (file for file in files if file.suffix.lower() in suffixes)
    if not shards or any(file.stem.upper() not in ("README", "LICENSE") for file in items):
        return [path]
    splits = splits_named_by(file.relative_to(path) for file in shards)
    advice = f"name the files of one split, as in {override('data.train', path / '**' / '*train*.*')}"
    require(len(splits) < 2, f"{path}: has files of the splits {listing(sorted(splits))}; {advice}")
    return shards


def splits_named_by(paths: Iterable[Path]) -> set[str]:
    return {word for path in paths for word in _SPLIT_WORD.findall(path.as_posix().lower())}
