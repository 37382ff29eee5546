"""The text modality."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from mlx.base.errors import require
from mlx.base.limits import Limits, TooLarge
from mlx.datasets.modalities import mixing, text_parts
from mlx.datasets.modalities.base import ItemInputs, Part, Probes, RequestRow
from mlx.datasets.modalities.text_copies import near_copies, text_hashes
from mlx.datasets.modalities.traits import Traits, counted_words
from mlx.datasets.options import ReadOptions, Request, Schema
from mlx.datasets.parsing.files import read_text
from mlx.datasets.parsing.spill import LazyTexts, Spill, StoredText, mapped
from mlx.datasets.parsing.table import ListCell, Table, as_text, cell_text, is_null, objects

log = logging.getLogger(__name__)

_PARTS_MARKED = 8


@dataclass(frozen=True)
class Texts(ItemInputs):
    """`items` holds a string for each row, which is empty where the text is missing."""

    kind = "text"
    can_be_empty = True
    encoder_setting = "text_encoder"
    file_suffixes = (".txt",)
    is_line_of_text = True

    def joined(self, other: Self) -> Self:
        cells = [getattr(texts.items, "cells", texts.items) for texts in (self, other)]  # Those of any `LazyTexts`.
        return type(self)(_items(np.concatenate(cells)))

    def contents(self) -> Iterator[bytes]:
        return (text.strip().encode(errors="replace") for text in self.items)

    def copies(self) -> np.ndarray:
        return near_copies(self.items)

    def near_copy_hashes(self, is_query: bool) -> Iterator[list[bytes]]:
        return (text_hashes(text, is_query) for text in self.items)

    @property
    def present(self) -> np.ndarray:
        return np.array([bool(text.strip()) for text in self.items], bool)

    @classmethod
    def default_encoder(cls, options: Collection[str]) -> str:
        return "transformer" if {"name", "frozen", "max_length", "windows", "train_blocks"} & set(options) else "tfidf"

    def mixed(self, count: int, chances: np.ndarray, random: np.random.Generator) -> Self:
        return type(self)(objects(mixing.spliced(self.items, count, chances, random)))

    def traits(self, name: str | None = None) -> Traits:
        name, texts = name or self.kind, [text or "" for text in self.items]
        lengths = np.array([len(text) or np.nan for text in texts], np.float32)
        return Traits(words={name: list(map(counted_words, texts))}, numbers={f"length of {name}": lengths})

    @classmethod
    def spilled(cls, column: pd.Series, spill: Spill) -> pd.Series:
        cells = column.tolist()
        if not spill.overflows(sum(len(cell) for cell in cells if isinstance(cell, str))):
            return column
        texts = [cls.read_value(cell, "") if isinstance(cell, str) else "" for cell in cells]
        array = mapped(pa.array(texts, pa.large_string()))
        stored = (StoredText(array, row) if text.strip() else cells[row] for row, text in enumerate(texts))
        return pd.Series(objects(stored), column.index, object)

    @classmethod
    def read_column(cls, table: Table, column: pd.Series, request: Request, folder: Path) -> Any:
        cells, is_stored = column, np.zeros(len(column), bool)
        if column.dtype == object:
            is_stored = np.array([isinstance(cell, StoredText) for cell in column], bool)
            column = pd.Series(objects(map(_joined_tokens, column)), column.index, object, column.name)
            column = column.mask(is_stored, "stored")
            table.refuse(column, [isinstance(cell, list | dict | np.ndarray) for cell in column], "is not a text")
            table.refuse(column, list(map(_is_undecodable, column)), "is not UTF-8 text")
        texts = as_text(column).str.replace("\r\n", "\n")
        if not request.is_part and len(blank := np.flatnonzero(texts.str.strip() == "")):
            place = table.place(blank[0], column.name)
            log.warning(f"{place}: the text is empty; rows kept with an empty text: {len(blank):,}")
        return _items(np.where(is_stored, objects(cells), objects(texts))) if is_stored.any() else objects(texts)

    @classmethod
    def from_files(cls, files: Sequence[Path], options: ReadOptions) -> Self:
        return cls(objects(read_text(file, options.encoding).replace("\r\n", "\n") for file in files))

    @classmethod
    def read_value(cls, value: object, place: str) -> str:
        value = _joined_tokens(value)
        require(isinstance(value, str) or is_null(value), f"{place} is a {type(value).__name__}, not a text")
        return cell_text(value).replace("\r\n", "\n")

    def sparse_encoder(self) -> dict[str, Any]:
        return {"_target_": "tfidf", "max_features": 500_000, "hidden": 1, "linear": 0}

    def probes(self, row: int) -> Probes:
        parts = text_parts.pieces(text := self.items[row])
        return Probes(parts, type(self)(objects(text_parts.without(text, part) for part in parts)))

    def highlighted(self, row: int, parts: list[Part]) -> list[dict[str, Any]]:
        return [{"segments": text_parts.segments(self.items[row], parts[:_PARTS_MARKED])}]

    @classmethod
    def request_row(cls, schema: Schema) -> RequestRow:
        return RequestRow(str, "Texts.", "A text to tag.")

    @classmethod
    def from_request(cls, rows: dict[str, Any], request: Request, limits: Limits) -> Self:
        texts = objects(cls.read_value(row, place) for place, row in rows.items())
        if (characters := sum(map(len, texts))) > limits.characters:
            raise TooLarge(f"the texts have {characters:,} characters, past the limit of {limits.characters:,}")
        return cls(texts)


def are_tokens(cells: Iterable[object]) -> bool:
    """Whether lists of strings are the words of one text each, and not several texts."""
    items = [item for cell in cells if isinstance(cell, ListCell) for item in cell]
    return all(isinstance(item, str) for item in items) and 20 * sum(" " in item.strip() for item in items) <= len(
        items
    )


def _joined_tokens(cell: Any) -> Any:
    return " ".join(cell) if isinstance(cell, ListCell) and all(isinstance(item, str) for item in cell) else cell


def _items(cells: np.ndarray) -> Any:
    return LazyTexts(cells) if any(isinstance(cell, StoredText) for cell in cells) else cells


def _is_undecodable(cell: object) -> bool:
    return isinstance(cell, bytes) and cell.decode(errors="replace").encode() != cell
