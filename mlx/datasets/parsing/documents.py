"""Small files beside the data, such as a hierarchy or a list of names, as nested values or as rows of cells."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from mlx.base import limits
from mlx.base.errors import MlxError, require
from mlx.datasets.parsing.files import parse_json, read_lines, read_text, uncompressed_name

NESTED_SUFFIXES = (".json", ".jsonl", ".ndjson", ".yaml", ".yml")
_CONTAINERS = Mapping | list | tuple | set


class _Loader(yaml.BaseLoader):
    """Leaves every name a text, where YAML would make "no" false and "01" a number, and refuses a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is there twice", problem_mark=key.start_mark)
            seen.add(key.value if isinstance(key, yaml.ScalarNode) else None)
        return super().construct_mapping(node, deep)


def suffix_of(path: Path) -> str:
    return uncompressed_name(path).suffix.lower()


def read_nested(path: Path, encoding: str) -> Any:
    """Return the values of a JSON or YAML file. JSON Lines give a list."""
    text = read_text(path, encoding)
    if suffix_of(path) not in (".yaml", ".yml"):
        lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
        if len(lines) > 1 and all(line[0] + line[-1] == "{}" for _, line in lines):
            return [parse_json(line, path, number) for number, line in lines]
        return parse_json(text, path)
    try:
        values = yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise MlxError(f"{path}: is not valid YAML: {' '.join(str(error).split())[:200]}") from error
    except RecursionError:
        raise MlxError(f"{path}: is nested too deeply; write it as a table of parent and child") from None
    check_nesting(values, str(path))
    return values


def check_nesting(values: object, title: str) -> None:
    """Refuse values that contain themselves, or that repeat shared parts until they are far larger than they look."""
    sizes: dict[int, int] = {}  # Of each container, with its shared parts counted every time. 0 while it is open.
    written, waiting = 0, [(values, 1, False)]
    while waiting:
        value, depth, is_done = waiting.pop()
        if not isinstance(value, _CONTAINERS) or (sizes.get(id(value)) and not is_done):
            continue
        parts = list(value.values() if isinstance(value, Mapping) else value)
        if is_done:
            sizes[id(value)], written = 1 + sum(sizes.get(id(part), 1) for part in parts), written + 1 + len(parts)
            continue
        require(id(value) not in sizes, f"{title}: has a cycle, since it contains itself")
        require(depth <= limits.NESTING, f"{title}: is nested past the limit of {limits.NESTING} levels; use a table")
        sizes[id(value)] = 0
        waiting += [(value, depth, True), *((part, depth + 1, False) for part in parts)]
    most = 100 * written + 100_000
    require(sizes.get(id(values), 0) <= most, f"{title}: repeats its own parts past the limit of {most:,} entries")


def read_rows(path: Path, encoding: str, separators: str = "\t,;") -> list[tuple[int, list[str]]]:
    """Return each filled line's number and cells, split at the first of `separators` that most lines have."""
    lines = list(read_lines(path, encoding))
    filled = [line.strip() for line in lines if line.strip()]
    uses = {mark: sum(mark in line for line in filled) for mark in separators}
    separator = next((mark for mark in separators if 2 * uses[mark] > len(filled)), max(uses, key=uses.__getitem__))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        return [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if "".join(cells).strip()]
    except csv.Error as error:
        raise MlxError(f"{path}, line {reader.line_num}: {error}") from error
