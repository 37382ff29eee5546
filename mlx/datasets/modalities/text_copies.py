"""Texts that differ only by case, spacing, punctuation, a prefix or a signature."""

import re
import unicodedata
from array import array
from collections.abc import Collection, Iterator

import numpy as np
from scipy import sparse

from mlx.datasets.checks.copies import MOST_SHARE_OF_COPIES, codes_of, digest, linked

# These scripts are written without spaces, so each character counts as a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[\u0300-\u036f\u0900-\u0dff])+")
_ASCII_WORDS = bytes(code if chr(code).isalnum() else ord(" ") for code in range(256))
_MAIL_PREFIXES = re.compile(r"(?:\s*(?:(?:re|fwd?|aw|wg|sv|tr|rt)\s*:|\[[^\]]{1,20}\]))+")

# At most this many words of all texts are compared. Of a text past its share, only the start and the end are.
_WORDS_COMPARED, _FEWEST_WORDS_OF_A_TEXT = 8_000_000, 24
_BOILERPLATE_TEXTS = (10, 50)  # A phrase in a tenth of the texts, within these bounds, tells nothing of any of them.
_SHORTEST_END = 8


def words_of(text: str) -> list[bytes]:
    """Return a text's words in lower case, without "Re:" and the like. A text without any is one word."""
    text = text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()
    body = text[prefixes.end() :] if (prefixes := _MAIL_PREFIXES.match(text)) else text
    if body.isascii():
        words = body.encode().translate(_ASCII_WORDS).split()
    else:
        words = " ".join(_WORD.findall(body)).encode().split()
    return words or text.encode(errors="replace").split()


def near_copies(texts: Collection[str]) -> np.ndarray:
    """Return a code for each text, which it shares with those that have the same words or half of its phrases."""
    half = max(_WORDS_COMPARED // max(len(texts), 1), _FEWEST_WORDS_OF_A_TEXT) // 2
    seen, hashes, lengths = {b""}, array("q"), []

    def keys() -> Iterator[bytes]:
        for words in map(words_of, texts):
            if (key := digest(b"".join(words))) not in seen:
                seen.add(key)
                kept = words if len(words) <= 2 * half else words[:half] + words[-half:]
                hashes.extend(map(hash, kept))
                lengths.append(len(kept))
            yield key

    equal = codes_of(keys())
    if len(lengths) < 2:
        return equal
    alike = linked(len(lengths), *_overlapping(np.array(hashes).view(np.uint64), np.array(lengths)))
    # Texts from one template can form a chain through much of the data, and are no copies.
    is_chain = np.bincount(alike)[alike] > max(_BOILERPLATE_TEXTS[0], MOST_SHARE_OF_COPIES * len(alike))
    return np.append(np.where(is_chain, np.arange(len(alike)), alike), -1)[equal]


def _overlapping(words: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of texts that share enough phrases of three words. `words` has all their hashes, text by text."""
    count = len(lengths)
    text, bits = np.repeat(np.arange(count, dtype=np.uint64), lengths), count.bit_length()
    phrases = (words[:-2] * np.uint64(0x9E3779B97F4A7C15) + words[1:-1]) * np.uint64(0xC2B2AE3D27D4EB4F) + words[2:]
    entries = np.sort((phrases >> bits << bits | text[2:])[text[:-2] == text[2:]])  # By phrase, and then by text.
    entries = entries[np.diff(entries, prepend=entries[:1] + 1) != 0]
    phrase = np.cumsum(np.diff(entries >> bits, prepend=entries[:1] >> bits) != 0)
    holders = np.bincount(phrase)[phrase]
    is_telling = holders <= np.clip(MOST_SHARE_OF_COPIES * count, *_BOILERPLATE_TEXTS)
    holder = (entries & np.uint64(2**bits - 1)).astype(np.int64)
    sizes = np.bincount(holder[is_telling], minlength=count)
    holder, phrase = holder[is_telling & (holders > 1)], phrase[is_telling & (holders > 1)]
    if not len(holder):
        return holder, holder

    # Only a phrase's successive holders are paired, which keeps the work linear, and still chains a set of copies.
    follows = phrase[1:] == phrase[:-1]
    pairs, votes = np.unique(holder[:-1][follows] * count + holder[1:][follows], return_counts=True)
    ones, others = np.divmod(pairs, count)
    is_likely = votes >= np.maximum(2, np.minimum(sizes[ones], sizes[others]) / 8)
    ones, others = ones[is_likely], others[is_likely]
    held = sparse.csr_array((np.ones(len(holder), bool), (holder, phrase)))
    shared, smaller = (held[ones] * held[others]).sum(axis=1), np.minimum(sizes[ones], sizes[others])
    # A few words in common could be a saying, unless they are all of one text.
    is_copy = ((shared >= 6) & (2 * shared >= smaller)) | ((shared >= 3) & (shared == smaller))
    return ones[is_copy], others[is_copy]


def text_hashes(text: str, is_query: bool) -> list[bytes]:
    """Return hashes of a text's words, and of at least half of them from either end.

    A text with a prefix or a signature keeps one end. A query also tries shorter ends, since it may be the longer text.
    """
    if not (words := words_of(text)):
        return []
    longest = 1 << len(words).bit_length() - 1
    lengths = (longest, longest // 2, longest // 4) if is_query else (longest,)
    ends = (end for length in lengths if length >= _SHORTEST_END for end in (words[:length], words[-length:]))
    return [digest(b"".join(stretch)) for stretch in (words, *ends)]
