"""One cell that holds a row's labels as a collection, be it a real one or one printed as text."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeGuard

import numpy as np

from mlx.base.errors import MlxError, listing, require
from mlx.base.storage import from_spreadsheet_text
from mlx.datasets.parsing.table import Table, cell_text, is_null

# A row's labels with their weights, NaN being unknown; None where all of the row is unknown.
LabelSet = Mapping[str, float] | None

_VECTOR = "looks like a 0/1 vector; name its places with data.label_names=FILE, which has one name a line"
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_COLLECTION = re.compile(rf"[\[({{]\s*(?:(?:{_QUOTED})\s*(?:,\s*)?)*[\])}}]|set\(\)", re.DOTALL)
_SEQUENCES = list | tuple | set | frozenset | np.ndarray
_NAME_KEYS = ("name", "label", "labels", "choices", "tag", "title", "category", "class", "term", "text", "value", "id")
_WEIGHT_KEYS = ("value", "score", "confidence", "weight")
_VECTOR_VALUES = {"true": "1", "false": "0", "null": "nan", "none": "nan", "?": "nan"}


class Weights(dict[str, float]):
    """A set that came from an object of names and numbers, which may say nothing of the labels that it leaves out."""


class NoName(MlxError):
    """An object among the labels has no usual key for a name. `field` is its likeliest one."""

    def __init__(self, item: dict) -> None:
        super().__init__(f"an object with {listing(map(repr, item))} has no name of a label")
        self.field = next((key for key, value in item.items() if isinstance(value, str)), next(iter(item), ""))


def unpacked(cell: object) -> str | dict[str, float] | None:
    """Return a cell as names with weights if it is a collection or spells one; otherwise as text, or None for null."""
    if isinstance(cell, str):
        cell = parse_list(from_spreadsheet_text(cell_text(cell)))
    if isinstance(cell, dict) and len(cell) == 1 and isinstance(inner := next(iter(cell.values())), _SEQUENCES):
        cell = inner  # As in {"choices": [...]}.
    if isinstance(cell, dict) and not any(isinstance(value, str) for value in cell.values()):
        weights = Weights({cell_text(name): np.nan if weight is None else weight for name, weight in cell.items()})
        expected = "an object of labels must map each name to a number in [0, 1], or to null for unknown"
        require(all(map(_is_weight, weights.values())), expected)
        return weights
    if not isinstance(cell, dict | _SEQUENCES):
        return None if is_null(cell) else cell_text(cell)
    items = [cell] if isinstance(cell, dict) else cell.tolist() if isinstance(cell, np.ndarray) else list(cell)
    is_vector = len(items) > 2 and all(isinstance(item, int | float) and item in (0, 1) for item in items)
    require(not is_vector, f"this {_VECTOR}")
    return {name: weight for item in items for name, weight in _named(item)}


def _named(item: object) -> list[tuple[str, float]]:
    """One item of a list: a name or id, an object that has one, a span with its label, or a path in a taxonomy."""
    if isinstance(item, dict):
        fields = {str(key).lower(): value for key, value in item.items() if not is_null(value)}
        keys = [key for key in _NAME_KEYS if key in fields]
        key = next((key for key in keys if isinstance(fields[key], str | _SEQUENCES)), next(iter(keys), None))
        if not key:
            raise NoName(item)
        weights = (fields.get(field) for field in _WEIGHT_KEYS if field != key)
        weight, named = float(next(filter(_is_weight, weights), 1.0)), fields[key]
        parts = named if isinstance(named, _SEQUENCES) else [named]
        return [(name, weight) for part in parts for name, _ in _named(part)]
    if isinstance(item, _SEQUENCES) and (words := [part for part in item if isinstance(part, str)]):
        return [(cell_text("/".join(words)), 1.0)]
    is_name = isinstance(item, str | bytes | int | float | np.integer) and not is_null(item)
    require(is_name, "a list of labels must hold names, ids, or objects with a name")
    return [(cell_text(item), 1.0)]


def _is_weight(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not (value < 0 or value > 1)


def parse_list(cell: str) -> Any:
    """Return the list or object that a text spells as JSON, Python or NumPy print them, or else the text."""
    text = cell.strip()
    if "np." in text:  # How NumPy 2 prints the items of a list.
        text = re.sub(rf"np\.\w+\(({_QUOTED}|\d+)\)", r"\1", text)
    if text[:1] in ("[", "{"):
        with suppress(ValueError, RecursionError):  # In a plain list, 250.0 is a name, which must stay as written.
            return json.loads(text, parse_float=float if "{" in text else str)
    # Item by item, since Python would join the names of NumPy's ['a' 'b'] into one.
    if _COLLECTION.fullmatch(text):
        with suppress(ValueError, SyntaxError):
            return [ast.literal_eval(item) for item in re.findall(_QUOTED, text)]
    if re.match(r"""\[\s*[{\[(]|\{\s*['"]""", text):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(re.sub(r"\}\s+\{", "}, {", text))
    if re.fullmatch(r"\[[\d\s]*\]|[({]\d+,[\d\s,]*[)}]", text):
        return [item if item != str(int(item)) else int(item) for item in re.findall(r"\d{1,400}", text)]
    require(not re.match(r"""[\[({]\s*['"]|\[\[|\[\{""", text), f"{text[:80]!r} is not a well-formed list")
    return text[1:-1].split(",") if re.fullmatch(r"\[[^\[\]]*,[^\[\]]*\]", text) else cell


def read_vectors(table: Table, column: str, names: list[str] | None) -> np.ndarray | None:
    """Return [rows, names] if each cell is a vector with a value for each name, and None if the cells are no vectors.

    Without names, a column of 0/1 vectors is refused, since it would be read as the labels "0" and "1".
    """
    cells, vectors = table.frame[column], []
    for cell in cells.tolist():
        if (vector := _vector(cell, len(names or []))) is None:
            return None
        vectors.append(vector)
    widths = {len(vector) for vector in vectors} - {0}
    if names and len(names) in widths:
        reason = f"is not a vector of {len(names)} values, as data.label_names and the other rows have"
        table.refuse(cells, [len(vector) not in (0, len(names)) for vector in vectors], reason)
        return np.array([vector or [np.nan] * len(names) for vector in vectors], np.float32)
    if len(widths) == 1 and any(repeats := [len(set(vector)) < len(vector) for vector in vectors]):
        mismatch = f"is a vector of {min(widths)} values, but data.label_names has {len(names or [])} names"
        table.refuse(cells, repeats, mismatch if names else _VECTOR)
    return None


def _vector(cell: object, width: int) -> list[float] | None:
    """The values of a cell that could be a vector, with none for a null, a blank or a "?"; otherwise None."""
    if isinstance(cell, _SEQUENCES):
        items = ["nan" if is_null(item) else str(item) for item in cell]
    elif (text := cell_text(cell).strip()) in ("", "?"):
        return []
    else:
        is_bits = width > 2 and re.fullmatch(f"[01]{{{width}}}", text)
        items = list(text) if is_bits else re.split(r"[\s,;|]+", text.strip("[]() "))
    try:
        values = [float(_VECTOR_VALUES.get(item.lower(), item)) for item in items]
    except ValueError:
        return None
    return values if len(values) > 1 and not any(abs(value) > 1 for value in values) else None
