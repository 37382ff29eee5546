"""Cells of text in which a row's label names are joined, and the signs that they were split in the wrong places."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise

from mlx.base.errors import MlxError, listing, override
from mlx.datasets.labels import Labels
from mlx.datasets.labels.space import name_key
from mlx.datasets.options import ReadOptions
from mlx.datasets.parsing.label_cells import LabelSet
from mlx.datasets.parsing.table import Table

log = logging.getLogger(__name__)

SEPARATORS = ",;|\n"
_OTHER_SEPARATORS = ["\n", "\t", " / ", " + ", " & ", " - ", ",", ";", "|", "#", "/", "+", "、", "，", "；", "::", " "]
_BRACKETED = re.compile(r"^[\[{]([^\[\]{}]*)[\]}]$")
_TAGS = re.compile(r"(?:<[^<>]+>\s*)+|(?:\[[^\[\]]+\]\s*){2,}")
_SHAREPOINT_LOOKUP = re.compile(r"\d+;#(?:[^;]+;#\d+;#)*[^;]+")
_PROTECTED = re.compile(r'\\([,;|])|(?:^|(?<=[,;|{\n]))\s*"([^"]*)"\s*(?=$|[,;|}\n])')
# A separator within a name is swapped for a character that no text has, until the cell has been split.
_HIDE, _SHOW = str.maketrans(",;|", "\ufdd0\ufdd1\ufdd2"), str.maketrans("\ufdd0\ufdd1\ufdd2", ",;|")
_FROM_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
_PUNCTUATION = " ./:\\[](){}<>"
_FLAG_PAIRS = [{"0", "1"}, {"-1", "1"}, {"true", "false"}, {"yes", "no"}]
_BY_NAMES = "list the whole names in a file, one a line, and give it as data.label_names="


class NameSplitter:
    """Splits the text cells of one column into names, at `data.label_separator` or else the usual one that it uses.

    Args:
        known: Names that stay whole even if they have the separator in them.
        needs_proof: A cell is usually one name, so a mark separates only if the pieces recur.
    """

    def __init__(
        self,
        table: Table,
        column: str,
        cells: Sequence[object],
        options: ReadOptions,
        known: Sequence[str],
        needs_proof: bool = False,
    ) -> None:
        self.known = set(map(name_key, known))
        texts = {cell.strip() for cell in cells if isinstance(cell, str)} - {"", "?"}
        texts = {text for text in texts if name_key(text) not in self.known}
        # <a><b> is how Stack Exchange writes tags, and {a,b} how PostgreSQL writes a list.
        self.are_tags = (
            all(_TAGS.fullmatch(text) or _BRACKETED.fullmatch(text) for text in texts)
            and any(map(_TAGS.fullmatch, texts))
            and (bool(known) or any(re.search(r"[>\]]\s*[<\[]|://", text) for text in texts))
        )
        self.are_bracketed = all(map(_BRACKETED.fullmatch, texts))
        # SharePoint writes choices as a;#b, and lookups with their ids, as 7;#a;#9;#b.
        self.are_lookups = all(map(_SHAREPOINT_LOOKUP.fullmatch, texts))
        self.separator = options.label_separator and options.label_separator.replace(r"\n", "\n").replace(r"\t", "\t")
        if not self.separator and not self.are_tags:
            marks = [mark for mark in SEPARATORS if mark != str(options.hierarchy).strip()]
            if needs_proof:
                names = [*(cell for cell in cells if isinstance(cell, str)), *known]
                marks = [mark for mark in marks if mark == "\n" or _pieces_recur(set(names), mark)]
            self.separator = self._used_separator(table, column, cells, texts, marks)
        self.most_pieces = 1 + max((name.count(self.separator) for name in known), default=0) if self.separator else 1

    def _used_separator(
        self, table: Table, column: str, cells: Sequence[object], texts: set[str], marks: list[str]
    ) -> str | None:
        awkward = sorted((name for name in self.known if set(name) & set(SEPARATORS)), key=len, reverse=True)
        joined = name_key("\0".join(map(_protected, texts)))
        for name in awkward:
            joined = joined.replace(name, "")
        if ";#" in joined and not all(text.startswith("#") for text in texts):
            return ";#"
        used = [mark for mark in marks if mark in joined]
        if len(used) > 1:
            rows = ([row for row, cell in enumerate(cells) if isinstance(cell, str) and mark in cell] for mark in used)
            row = min(rows, key=len)[0]
            choices = " or ".join(override("data.label_separator", mark) for mark in used)
            raise MlxError(
                f"{table.place(row, column)}: {str(cells[row])[:80]!r} is ambiguous, since the column uses "
                f"{' and '.join(map(repr, used))}; say which one separates labels, with {choices}"
            )
        return used[0] if used else None

    def split(self, cell: str) -> list[str]:
        if name_key(cell) in self.known:
            return [cell]
        if self.are_tags:
            return re.findall(r"[<\[]([^<>\[\]]+)[>\]]", cell)
        if self.are_lookups:
            return cell.split(";#")[1::2]
        cell = _protected(_BRACKETED.sub(r"\1", cell.strip()) if self.are_bracketed else cell)
        pieces, names = cell.split(self.separator) if self.separator else [cell], []
        while self.separator and self.most_pieces > 1 and pieces:
            runs = range(min(self.most_pieces, len(pieces)), 1, -1)
            size = next((size for size in runs if name_key(self.separator.join(pieces[:size])) in self.known), 1)
            names.append(self.separator.join(pieces[:size]))
            pieces = pieces[size:]
        return [name.translate(_SHOW) for name in names + pieces]


def _protected(cell: str) -> str:
    """Hide the separators that are escaped or within a quoted name. A line break after a separator is layout."""
    if "\\" in cell or '"' in cell:
        cell = _PROTECTED.sub(lambda match: (match[1] or match[2]).translate(_HIDE), cell)
    return re.sub(r"([,;|]) *\n", r"\1", re.sub(r"\r\n?", "\n", cell))


def _pieces_recur(names: set[str], mark: str) -> bool:
    """Whether most of the names that have `mark` share a piece with another name."""
    pieces = [{name_key(piece) for piece in name.split(mark)} for name in names]
    uses, joined = Counter(piece for parts in pieces for piece in parts), [parts for parts in pieces if len(parts) > 1]
    return 2 * sum(any(uses[piece] > 1 for piece in parts) for parts in joined) > len(joined)


def stray_marks(names: Collection[str], known: Collection[str], source: str) -> dict[str, str]:
    """Return the right spelling of each name that has a separator left on it, and say which those are.

    A leading `#` and full-width letters count only beside the plain name. The `known` names are right as they are.
    """
    keys, right = {name_key(name) for name in names}, set(map(name_key, known))
    changes = {}
    for name in (name for name in names if name_key(name) not in right):
        bare = name.strip().strip(",;| ") or name.strip()
        unmarked = bare.translate(_FROM_FULL_WIDTH).lstrip("#").strip("'\" ")
        if name_key(unmarked) in keys or name_key(unmarked) in right:
            bare = unmarked or bare
        if bare != name.strip():
            changes[name] = bare
    if changes:
        log.warning(f"{source}: read {listing((f'{old!r} as {new!r}' for old, new in changes.items()), 3)}")
    kept = {name: name_key(name) for name in names if name not in changes and name_key(name) not in right}
    if alike := [name for name, key in kept.items() if key != key.strip(_PUNCTUATION) in keys]:
        shown = listing(map(repr, alike), 3)
        log.warning(f"{source}: kept {shown} apart from the same name without its punctuation; check the spelling")
    return changes


def warn_of_fragments(source: str, column: str, labels: Labels, sets: list[LabelSet], separator: str | None) -> None:
    """Warn if the names look like parts of names, or like several names in one, and give the setting that mends it."""
    names, has_one_a_row = labels.names, all(len(label_set or ()) < 2 for label_set in sets)
    if not separator and set(map(name_key, names)) in _FLAG_PAIRS:
        found = listing(map(repr, names))
        log.warning(
            f"{source}: read {found} as two labels; if it is one label, say {override('data.labels', [column])}"
        )
    elif separator and (cut := _unbalanced(names) or _always_adjacent(sets, separator)):
        problem = f"{listing(map(repr, cut), most=4)} look like fragments of names that have {separator!r} in them"
        log.warning(f"{source}: {problem}; if so, {_BY_NAMES}")
    else:
        marks = [
            mark for mark in (_OTHER_SEPARATORS if has_one_a_row or separator else SEPARATORS) if mark != separator
        ]
        are_unsplit = has_one_a_row and not separator and len(names) >= 20 and len(names) > 0.7 * len(labels)
        if not warn_of_joined_names(source, names, marks) and are_unsplit:
            advice = f"if a cell holds several, give data.label_separator=, or {_BY_NAMES}"
            found = f"{len(names):,} labels for {len(labels):,} rows, such as {names[0][:60]!r}"
            log.warning(f"{source}: column {column!r} gives {found}; {advice}")


def warn_of_joined_names(source: str, names: list[str], marks: list[str]) -> bool:
    """Warn if one of the `marks` seems to join other names, and return whether one does."""
    for mark in marks:
        if joined := _combinations(names, mark):
            shown, setting = listing(map(repr, joined), most=2), override("data.label_separator", mark)
            log.warning(f"{source}: read {shown} as whole names; if {mark!r} separates labels, say {setting}")
            return True
    return False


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
