"""The syntax of Weka's ARFF files.

liac-arff is not used because it leaves escapes in quoted attribute names and truncates fractions in integer
attributes without a word; SciPy's reader has no sparse rows.
"""

import math
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from scipy import sparse

from mlx.base.errors import MlxError, listing, require
from mlx.datasets.parsing.files import read_lines

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_ITEM = re.compile(rf"""((?:\s*\d+\s+)?\s*(?:{_QUOTED})\s*|[^,]*)(?:,|$)""")
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|[^%])*")
_INSTANCE_WEIGHT = re.compile(r",\s*\{\s*([\d.eE+-]+)\s*\}$")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


@dataclass
class Attribute:
    """`kind` is "numeric", "nominal", "string", "relational" or "hierarchical".

    All but the first are stored as indices into `values`. A hierarchical attribute of Clus declares its `taxonomy`.
    A relational value is a text with a line for each instance of a bag, whose attributes are `inner`.
    """

    name: str
    kind: str
    values: dict[str, int] = field(default_factory=dict)
    inner: list["Attribute"] = field(default_factory=list)
    taxonomy: list[str] = field(default_factory=list)

    def encode(self, token: str) -> float:
        if token == "?":
            return math.nan
        word = _unquoted(token)
        if self.kind in ("string", "relational", "hierarchical"):
            return self.values.setdefault(word, len(self.values))
        try:
            return float(word) if self.kind == "numeric" else self.values[word]
        except (ValueError, KeyError):
            expected = "a number" if self.kind == "numeric" else f"one of {listing(self.values)}"
            raise MlxError(f"attribute {self.name!r}: {word[:80]!r} is not {expected}") from None


@dataclass(frozen=True)
class Arff:
    """`cells` is [rows, attributes] with NaN for `?`; `lines` gives each row's line, and `weights` any weights."""

    relation: str
    attributes: list[Attribute]
    cells: sparse.csr_array
    lines: np.ndarray
    weights: np.ndarray | None = None

    def column(self, position: int) -> np.ndarray:
        """[rows] the numbers or the codes of one attribute."""
        return self.cells[:, [position]].toarray()[:, 0]


def parse(path: Path, encoding: str) -> Arff:
    attributes: list[Attribute] = []
    relation, in_data, declared = "", False, attributes
    weights: dict[int, float] = {}
    values, columns, row_ends, lines = array("d"), array("i"), array("q", [0]), array("q")
    sparse_cell = lru_cache(1 << 16)(partial(_sparse_cell, attributes))  # Most files repeat items such as "12 1".
    for number, line in _statements(path, encoding):
        try:
            if in_data:
                if line.endswith("}") and (weight := _INSTANCE_WEIGHT.search(line)):
                    line, weights[len(lines)] = line[: weight.start()], _weight(weight[1])
                for column, value in _row(line, attributes, sparse_cell):
                    if value:
                        columns.append(column)
                        values.append(value)
                row_ends.append(len(values))
                lines.append(number)
            elif line.lower().startswith("@relation"):
                relation = _unquoted(line[len("@relation") :].strip())
            elif line.lower() == "@data":
                in_data = True
            elif line.lower().startswith("@end"):
                declared = attributes
            else:
                declared.append(attribute := _attribute(line))
                if attribute.kind == "relational":
                    require(declared is attributes, f"attribute {attribute.name!r} is a bag within a bag")
                    declared = attribute.inner
        except MlxError as error:
            raise MlxError(f"{path}, line {number}: {error}") from None
    require(in_data and attributes, f"{path}: is not ARFF: it needs @attribute lines and then @data")
    cells = sparse.csr_array((np.asarray(values), columns, row_ends), shape=(len(lines), len(attributes)))
    by_row = np.array([weights.get(row, 1.0) for row in range(len(lines))])
    return Arff(relation, attributes, cells, np.asarray(lines), by_row if weights else None)


def _weight(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise MlxError(f"the instance weight {text} is not a number of at least 0")


def instances(path: Path, arff: Arff, position: int) -> tuple[Arff, np.ndarray]:
    """Return the instances of a relational attribute as a relation of their own, and the row that each belongs to."""
    attribute, codes = arff.attributes[position], np.nan_to_num(arff.column(position)).astype(int)
    bags, sparse_cell = list(attribute.values), partial(_sparse_cell, attribute.inner)
    found, rows = [], []
    for row, code in enumerate(codes):
        lines = list(filter(None, map(str.strip, bags[code].splitlines())))
        require(lines, f"{path}, line {arff.lines[row]}: attribute {attribute.name!r} is an empty bag")
        for number, line in enumerate(lines, start=1):
            try:
                found.append([cell for cell in _row(line, attribute.inner, sparse_cell) if cell[1]])
            except MlxError as error:
                raise MlxError(f"{path}, line {arff.lines[row]}, instance {number}: {error}") from None
        rows += [row] * len(lines)
    columns, values = np.array([cell for instance in found for cell in instance]).reshape(-1, 2).T
    cells = (values, columns.astype(int), np.cumsum([0, *map(len, found)]))
    matrix = sparse.csr_array(cells, shape=(len(found), len(attribute.inner)))
    return Arff(arff.relation, attribute.inner, matrix, arff.lines[rows]), np.array(rows, int)


def _statements(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(read_lines(path, encoding), start=1):
        if "%" in line:
            line = _BEFORE_COMMENT.findall(line)[0]
        if line := line.strip():
            yield number, line


def _unquoted(token: str) -> str:
    if len(token) < 2 or token[0] not in "'\"" or token[-1] != token[0]:
        return token
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), token[1:-1])


def _items(text: str) -> list[str]:
    if "'" not in text and '"' not in text:
        return [item.strip() for item in text.split(",")]
    return [item.strip() for item in _ITEM.findall(text)[:-1]]


def _attribute(line: str) -> Attribute:
    if not (match := _ATTRIBUTE.fullmatch(line)):
        raise MlxError(f"expected @relation, @attribute or @data, not {line[:80]!r}")
    name, kind = _unquoted(match[1]), match[2].lower()
    if kind.startswith("{") and kind.endswith("}"):
        words = dict.fromkeys(map(_unquoted, _items(match[2][1:-1])))
        return Attribute(name, "nominal", {word: index for index, word in enumerate(words)})
    if kind.startswith(("string", "date")):
        return Attribute(name, "string", {"": 0})
    if kind.startswith("hierarchical"):
        return Attribute(name, "hierarchical", {"": 0}, taxonomy=_items(match[2][len("hierarchical") :]))
    if kind == "relational":
        return Attribute(name, kind, {"": 0})
    require(kind.startswith(("numeric", "real", "integer")), f"attribute {name!r} has the unsupported type {kind!r}")
    return Attribute(name, "numeric")


def _row(
    line: str, attributes: list[Attribute], sparse_cell: Callable[[str], tuple[int, float]]
) -> list[tuple[int, float]]:
    if not line.startswith("{"):
        tokens = _items(line)
        require(len(tokens) == len(attributes), f"has {len(tokens)} values for {len(attributes)} attributes")
        return [(column, attributes[column].encode(token)) for column, token in enumerate(tokens)]
    require(line.endswith("}"), "a sparse row must end with }")
    cells = sorted(map(sparse_cell, _items(line[1:-1]) if line[1:-1].strip() else []))
    if len(dict(cells)) < len(cells):
        raise MlxError(f"index {Counter(column for column, _ in cells).most_common(1)[0][0]} occurs twice")
    return cells


def _sparse_cell(attributes: list[Attribute], item: str) -> tuple[int, float]:
    index, *token = item.split(maxsplit=1) or [""]
    if not (token and index.isdecimal() and len(index) < 10 and int(index) < len(attributes)):
        raise MlxError(f"{item[:80]!r} is not an attribute's index, from 0 to {len(attributes) - 1}, and a value")
    return int(index), attributes[int(index)].encode(token[0])
