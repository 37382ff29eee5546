"""Opening users' files, compressed or not, with errors that name the place."""

import bz2
import codecs
import gzip
import json
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree import ElementTree

from mlx.base import limits
from mlx.base.errors import MlxError

_OPENERS: dict[str, Callable] = {".gz": gzip.open, ".bz2": bz2.open}


def visible_files(folder: Path) -> list[Path]:
    """Every file below a folder, sorted, without the hidden ones that operating systems leave."""
    found = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__MACOSX"]
        found += [Path(parent, name) for name in files if not name.startswith(".") and name != "Thumbs.db"]
    return sorted(found)


def uncompressed_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _OPENERS else path


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise MlxError(f"{path}: cannot be read: {error}") from error


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIOWrapper]:
    try:
        codec = codecs.lookup(encoding).name
    except LookupError:
        raise MlxError(f"data.encoding={encoding} is not a known encoding; examples: cp1252, utf-16, gb18030") from None
    try:
        with open_bytes(path) as file:
            yield TextIOWrapper(file, "utf-8-sig" if codec == "utf-8" else codec, newline="")
    except UnicodeError as error:
        advice = "name its encoding, as in data.encoding=cp1252"
        raise MlxError(f"{path}: is not {encoding} text ({error}); {advice}") from error


def read_text(path: Path, encoding: str) -> str:
    with open_text(path, encoding) as file:
        return file.read()


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """The lines of a file, with their ends."""
    with open_text(path, encoding) as file:
        for number, line in enumerate(iter(lambda: file.readline(limits.LINE_CHARACTERS + 1), ""), start=1):
            if len(line) > limits.LINE_CHARACTERS:
                raise MlxError(f"{path}, line {number}: is past the limit of {limits.LINE_CHARACTERS:,} characters")
            yield line


def parse_json(text: str, path: Path, line: int = 1) -> Any:
    """Parse JSON that starts on `line` of `path`."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {line + error.lineno - 1}, character {error.colno}"
        raise MlxError(f"{path}, {place}: is not valid JSON: {error.msg}") from error
    except RecursionError:
        raise MlxError(f"{path}, line {line}: JSON is nested past the limit of {limits.JSON_DEPTH} levels") from None
    except ValueError as error:
        raise MlxError(f"{path}, line {line}: {error}") from error


def parse_xml(path: Path) -> ElementTree.Element:
    try:
        with open_bytes(path) as file:
            return ElementTree.parse(file).getroot()
    except ElementTree.ParseError as error:
        raise MlxError(f"{path}: is not valid XML: {error}") from error
