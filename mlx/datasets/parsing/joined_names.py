"""Cells of text in which a row's label names are joined, and the signs that they were split in the wrong places."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from mlx.base.errors import MlxError, listing
from mlx.datasets.labels import Labels
from mlx.datasets.labels.space import name_key
from mlx.datasets.parsing.label_cells import LabelSet
from mlx.datasets.parsing.table import Table

log = logging.getLogger(__name__)

_SEPARATORS = ",;|"
_OTHER_SEPARATORS = ["\n", "\t", " / ", " + ", " & ", " - ", ",", ";", "|", "#", "/", "+", "、", "，", "；", "::", " "]
_BRACKETED = re.compile(r"^[\[{]([^\[\]{}]*)[\]}]$")
_TAGS = re.compile(r"(?:<[^<>]+>\s*)+|(?:\[[^\[\]]+\]\s*){2,}")
_FLAG_PAIRS = [{"0", "1"}, {"-1", "1"}, {"true", "false"}, {"yes", "no"}]
_BY_NAMES = "list the whole names in a file, one a line, and give it as data.label_names="


class NameSplitter:
    """Splits the text cells of one column into names.

    Args:
        separator: As the user gave it; by default whichever of `, ; |` the column uses.
        known: Names that stay whole even if they have the separator in them.
    """

    def __init__(
        self, table: Table, column: str, cells: Sequence[object], separator: str | None, known: Sequence[str]
    ) -> None:
        self.known = set(map(name_key, known))
        texts = {cell.strip() for cell in cells if isinstance(cell, str)} - {"", "?"}
        texts = {text for text in texts if name_key(text) not in self.known}
        # <a><b> is how Stack Exchange writes tags, and {a,b} how PostgreSQL writes a list.
        self.are_tags = (
            all(_TAGS.fullmatch(text) or _BRACKETED.fullmatch(text) for text in texts)
            and any(map(_TAGS.fullmatch, texts))
            and (bool(known) or any(re.search(r"[>\]]\s*[<\[]", text) for text in texts))
        )
        self.are_bracketed = all(map(_BRACKETED.fullmatch, texts))
        self.separator = separator or (None if self.are_tags else self._used_separator(table, column, cells, texts))
        self.most_pieces = 1 + max((name.count(self.separator) for name in known), default=0) if self.separator else 1

    def _used_separator(self, table: Table, column: str, cells: Sequence[object], texts: set[str]) -> str | None:
        awkward = sorted((name for name in self.known if set(name) & set(_SEPARATORS)), key=len, reverse=True)
        joined = name_key("\n".join(texts))
        for name in awkward:
            joined = joined.replace(name, "")
        used = [mark for mark in _SEPARATORS if mark in joined]
        if len(used) > 1:
            rows = ([row for row, cell in enumerate(cells) if isinstance(cell, str) and mark in cell] for mark in used)
            row = min(rows, key=len)[0]
            raise MlxError(
                f"{table.place(row, column)}: {str(cells[row])[:80]!r} is ambiguous, since the column uses "
                f"{' and '.join(map(repr, used))}; say which one separates labels with data.label_separator="
            )
        return used[0] if used else None

    def split(self, cell: str) -> list[str]:
        if name_key(cell) in self.known:
            return [cell]
        if self.are_tags:
            return re.findall(r"[<\[]([^<>\[\]]+)[>\]]", cell)
        cell = _BRACKETED.sub(r"\1", cell.strip()) if self.are_bracketed else cell
        if not self.separator:
            return [cell]
        pieces, names = cell.split(self.separator), []
        while self.most_pieces > 1 and pieces:
            runs = range(min(self.most_pieces, len(pieces)), 1, -1)
            size = next((size for size in runs if name_key(self.separator.join(pieces[:size])) in self.known), 1)
            names.append(self.separator.join(pieces[:size]))
            pieces = pieces[size:]
        return names + pieces


def warn_of_fragments(source: str, column: str, labels: Labels, sets: list[LabelSet], separator: str | None) -> None:
    """Warn if the names look like parts of names, or like several names in one, and give the setting that mends it."""
    names, has_one_a_row = labels.names, all(len(label_set or ()) < 2 for label_set in sets)
    if not separator and set(map(name_key, names)) in _FLAG_PAIRS:
        found = listing(map(repr, names))
        log.warning(f"{source}: read {found} as two labels; if it is one label, say data.labels=[{column}]")
    elif separator and (cut := _unbalanced(names) or _always_adjacent(sets, separator)):
        problem = f"{listing(map(repr, cut), most=4)} look like fragments of names that have {separator!r} in them"
        log.warning(f"{source}: {problem}; if so, {_BY_NAMES}")
    elif has_one_a_row or separator:
        for mark in (mark for mark in _OTHER_SEPARATORS if mark != separator):
            if joined := _combinations(names, mark):
                shown, setting = listing(map(repr, joined), most=2), f"data.label_separator={mark!r}"
                log.warning(f"{source}: read {shown} as whole names; if {mark!r} separates labels, say {setting}")
                return
        if not separator and len(names) >= 20 and len(names) > 0.7 * len(labels):
            advice = f"if a cell holds several, give data.label_separator=, or {_BY_NAMES}"
            found = f"{len(names):,} labels for {len(labels):,} rows, such as {names[0][:60]!r}"
            log.warning(f"{source}: column {column!r} gives {found}; {advice}")


def _unbalanced(names: list[str]) -> list[str]:
    pairs = list(zip("([{（", ")]}）", strict=True))
    return [name for name in names if any(name.count(left) != name.count(right) for left, right in pairs)]


def _always_adjacent(sets: list[LabelSet], separator: str) -> list[str]:
    """Names that are separated by a comma and a space, and that only ever occur one after the other."""
    if separator != ",":
        return []
    rows_with = Counter(name.strip() for names in sets for name in names or ())
    neighbours = (pair for names in sets for pair in pairwise(names or ()))
    pairs = Counter((first.strip(), second.strip()) for first, second in neighbours if second.startswith(" "))
    inseparable = (pair for pair, rows in pairs.items() if 5 <= rows == rows_with[pair[0]] == rows_with[pair[1]])
    return [name for pair in inseparable for name in pair]


def _combinations(names: list[str], mark: str) -> list[str]:
    """The names that join others with `mark`, if enough do for it to be a separator and not a part of names."""
    known = set(names)
    pieces = {name: [piece.strip() for piece in name.split(mark)] for name in names if mark in name}
    has_one = [name for name, parts in pieces.items() if known.intersection(parts)]
    has_all = [name for name in has_one if known.issuperset(pieces[name])]
    distinct = {piece for parts in pieces.values() for piece in parts}
    if len(has_one) > len(names) / 2 or (len(has_all) > 1 and len(has_all) >= len(pieces) / 2):
        return has_one
    return list(pieces) if len(pieces) > max(len(distinct), len(names) / 2) else []
