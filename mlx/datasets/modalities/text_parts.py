"""The words and passages of a text, as an explanation names them."""

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from mlx.datasets.modalities.base import Part

# In scripts that are written without spaces, each character counts as a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
_WORD = re.compile(
    rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0dff])+|[^\w\s.,]"
)
_MOST_WORDS, _PASSAGES = 400, 48
_SHOWN_CHARACTERS, _CONTEXT = 700, 80


def passage(text: str, start: int, end: int) -> Part:
    return {"text": text[start:end], "spans": [[start, end]]}


def words(text: str) -> dict[str, Part]:
    """Return each distinct word, whatever its case, with all the places where it stands."""
    found: dict[str, Part] = {}
    for match in _WORD.finditer(text):
        found.setdefault(match[0].lower(), {"text": match[0], "spans": []})["spans"].append(list(match.span()))
    return found


def words_at(text: str, positions: Iterable[int]) -> list[Part | None]:
    """Return the word that each character lies in, or None. Equal words are one and the same part."""
    word_at = {place: part for part in words(text).values() for span in part["spans"] for place in range(*span)}
    return list(map(word_at.get, positions))


def pieces(text: str) -> list[Part]:
    """Return what to take out in turn: the words of a short text, and the passages of a long one."""
    if len(found := words(text)) <= _MOST_WORDS:
        return list(found.values())
    starts = sorted(start for part in found.values() for start, _ in part["spans"])
    edges = [int(block[0]) for block in np.array_split(starts, _PASSAGES)] + [len(text)]
    return [passage(text, start, end) for start, end in pairwise(edges)]


def without(text: str, part: Part) -> str:
    edges = [0, *(edge for span in part["spans"] for edge in span), len(text)]
    return "".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


def segments(text: str, parts: list[Part]) -> list[dict[str, Any]]:
    """Cut a text into plain and marked pieces. Of a long text, only the surroundings of the best parts are kept."""
    strengths, is_shown = np.zeros(len(text)), np.full(len(text), len(text) <= _SHOWN_CHARACTERS)
    for part in reversed(parts):
        for start, end in part["spans"]:
            strengths[start:end] = part["strength"]
    for start, end in [part["spans"][0] for part in parts] or [(0, _SHOWN_CHARACTERS)]:
        if is_shown.sum() < _SHOWN_CHARACTERS:
            is_shown[max(start - _CONTEXT, 0) : min(end, start + _SHOWN_CHARACTERS) + _CONTEXT] = True
    edges = [0, *(np.flatnonzero(np.diff(np.where(is_shown, strengths, -1))) + 1).tolist(), len(text)]
    return [
        {"text": text[start:end], "strength": float(strengths[start])} if is_shown[start] else {"text": " … "}
        for start, end in pairwise(edges)
        if end > start
    ]
