"""TF-IDF features of a text, in any script."""

import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count, pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch.nn import functional as F

from mlx.base.errors import MlxError, require
from mlx.datasets import Schema, Texts
from mlx.datasets.modalities.base import Part
from mlx.datasets.modalities.text_parts import words
from mlx.encoders.base import Batch, Encoding, Recipe, light_recipe
from mlx.encoders.matrices import Matrix
from mlx.encoders.onnx_adapters import OnnxAdapter
from mlx.encoders.scaling import unit_rows
from mlx.encoders.shallow import ShallowEncoder

# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces, so each character is a token.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
# `\w` leaves out the combining marks within Arabic, Hebrew and Indic words.
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
TOKEN = re.compile(rf"([{_UNSPACED}])|((?:[^\W{_UNSPACED}]|[{_MARKS}])+|[!?$%\u2600-\u27bf\U0001f300-\U0001faff])")
# The same for Java, Go and JavaScript, whose `\w` is ASCII, and which cannot all look ahead or subtract classes.
_OF_WORDS = rf"[^\P{{L}}{_UNSPACED}]|[^\P{{N}}{_UNSPACED}]|[_{_MARKS}]"
PORTABLE_TOKEN = f"[{_UNSPACED}]|(?:{_OF_WORDS})+|[!?$%\u2600-\u27bf\U0001f300-\U0001faff]"
_ASCII_TOKEN = re.compile(r"\w+|[!?$%]")  # The same on ASCII text, and several times faster.
_MOST_SAMPLED_TEXTS = 100_000
_LEAST_LENGTH = 0.15  # Of one text column among several, which may have few values and yet decide a label.
_PIECE_LENGTH = 16_384
_PIECE = re.compile(rf".{{1,{_PIECE_LENGTH}}}(?=\s|\Z)|.{{1,{_PIECE_LENGTH}}}", re.DOTALL)  # Up to a space, if any.
_ESCAPE = re.compile(r"\\u[0-9a-f]{4}|\\U[0-9a-f]{8}")


class Tfidf(ShallowEncoder):
    """Sublinear TF-IDF at unit length, into a shallow network.

    Args:
        ngrams: 2 adds pairs of words. Characters of a script without spaces are always paired.
        max_features: The most terms to keep, commonest first. One that only a row and its copies have is never kept.
        skip_path: Also train the linear member, an SVM.
        characters: Also count the runs of 3 to 5 characters in each word, which survive typos and endings. They have
            a `max_features` of their own, and together weigh as much as the words do.
        unit_length: Scale each text to length 1. Without that, a term's value stays the same when the vocabulary grows.
    """

    kind = "text"
    constants = {
        **ShallowEncoder.constants,
        "token_pattern": TOKEN.pattern,
        "character_lengths": [3, 4, 5],
        "most_word_characters": 30,
    }
    characters, unit_length = False, True
    length = 1.0  # Of each text's vector; see `share_length`.
    # The counts that `fit` made, with each text's row by its hash. The next call of `counts` uses and drops them.
    _counted: tuple[dict[int, int], sparse.csr_array] | None = None

    def __init__(
        self,
        ngrams: int = 1,
        max_features: int = 30000,
        hidden: int = 96,
        linear: int = 32,
        dropout: float = 0.5,
        input_dropout: float = 0.2,
        skip_path: bool = True,
        characters: bool = False,
        unit_length: bool = True,
    ) -> None:
        super().__init__(hidden, linear, dropout, input_dropout)
        require(ngrams in (1, 2), "encoder.ngrams must be 1 or 2")
        require(max_features > 0, "encoder.max_features must be positive")
        self.ngrams, self.max_features, self.characters = ngrams, max_features, characters
        self.skip_path_cost, self.unit_length = 1.0 if skip_path else None, unit_length

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_counted": None}

    def recipe(self, rows: int) -> Recipe:
        return light_recipe(rows, lr=6e-3, patience=3)

    def sparse_columns(self, inputs: Texts) -> int:
        """Return an upper bound: a term has to occur twice, and takes at least three bytes with its space."""
        most_terms = sum(len(text.encode(errors="replace")) for text in inputs.items[:_MOST_SAMPLED_TEXTS]) // 6
        return min(self.max_features, most_terms + 1) if self.skip_path_cost else 0

    def terms(self, text: str) -> list[str]:
        return [term for terms in self._terms_by_piece(text) for term in terms]

    def _terms_by_piece(self, text: str) -> Iterator[list[str]]:
        """Yield a text's terms a piece at a time, so that a long one takes little memory and lets other threads run."""
        last: list[tuple[str, str]] = []
        for piece in [text] if len(text) <= _PIECE_LENGTH else (found[0] for found in _PIECE.finditer(text)):
            if piece.isascii() and self.ngrams == 1 and self.constants["token_pattern"] == TOKEN.pattern:
                last = []
                yield _ASCII_TOKEN.findall(piece.lower())
                continue
            tokens = re.findall(self.constants["token_pattern"], unicodedata.normalize("NFKC", piece).lower())
            pairs = [(one, two) for one, two in pairwise(last + tokens) if self.ngrams == 2 or (one[0] and two[0])]
            yield ["".join(token) for token in tokens] + [f"{''.join(one)} {''.join(two)}" for one, two in pairs]
            last = tokens[-1:] or last

    def character_terms(self, word: str) -> list[str]:
        """Return a word's runs of characters. "<" and ">" stand for its ends, and "#" tells the runs from words."""
        marked = f"<{word[: self.constants['most_word_characters']]}>"
        lengths = [] if " " in word or len(word) == 1 else self.constants["character_lengths"]
        return [f"#{marked[start : start + n]}" for n in lengths for start in range(len(marked) - n + 1)]

    def _all_counts(self, texts: Iterable[str]) -> Iterator[tuple[list[str], sparse.csr_array]]:
        """Yield the texts' words with their counts, [rows, words], and then the same for their runs of characters."""
        words, counts = _count_terms(map(self._terms_by_piece, texts))
        yield words, counts
        if self.characters:  # Each distinct word is spelled out only once.
            runs, in_words = _count_terms([self.character_terms(word)] for word in words)
            yield runs, counts @ in_words

    def fit(self, inputs: Texts) -> Self:
        terms: list[str] = []
        weights, blocks, lengths = [], [], []
        for found, counts in self._all_counts(inputs.items):
            require(found or terms, "the training texts hold no words")
            in_texts, common = np.bincount(counts.indices, minlength=len(found)), self._common(found, counts)
            if not (len(common) or terms):
                raise MlxError("no word occurs in two different training texts, so there is nothing to learn")
            idf = np.log((1 + len(inputs)) / (1 + in_texts[common])) + 1
            lengths.append(np.sqrt(in_texts[common] @ idf**2) or 1.0)
            terms += [found[index] for index in common]
            weights.append(idf * (lengths[0] / lengths[-1]))
            blocks.append(counts[:, common])
        rows = {hash(text): row for row, text in enumerate(inputs.items)}
        # The length of a usual text before scaling, discounted as far as the texts repeat.
        self.information = float(lengths[0] / len(inputs) ** 0.5 * (len(rows) / len(inputs)) ** 0.75)
        self._counted = rows, sparse.hstack(blocks, "csr").sorted_indices()
        return self.restore({"terms": terms, "idf": np.concatenate(weights).tolist()}, Path())

    def _common(self, terms: list[str], counts: sparse.csr_array) -> np.ndarray:
        """Return the columns of the terms that several rows have, in alphabetical order, which reveals no text."""
        in_rows = self.origins.counts(counts)
        shared = np.flatnonzero(in_rows > 1)
        if not self.origins.hides_rows:
            return np.argsort(-in_rows, kind="stable")[: min(self.max_features, len(shared) or len(terms))]
        ordered = np.array(sorted(shared.tolist(), key=terms.__getitem__), int)
        return ordered[np.sort(np.argsort(-in_rows[ordered], kind="stable")[: self.max_features])]

    def grow(self, inputs: Texts) -> None:
        """Add new terms to the vocabulary. The earlier texts lacked them, so they get the highest IDF that it has."""
        terms = list(self.columns)
        for found, counts in self._all_counts(inputs.items):
            terms += [found[index] for index in self._common(found, counts) if found[index] not in self.columns]
        idf = np.pad(self.idf, (0, len(terms) - len(self.idf)), constant_values=self.idf.max())
        self.restore({"terms": terms, "idf": idf}, Path())

    def counts(self, inputs: Texts) -> sparse.csr_array:
        """Return [rows, terms] how often each term occurs in each text."""
        if self._counted is None:
            return self._fresh_counts(inputs)
        (row_of, known), self._counted = self._counted, None
        rows = np.array([row_of.get(hash(text), -1) for text in inputs.items], int)
        new = np.flatnonzero(rows < 0)
        rows[new] = known.shape[0] + np.arange(len(new))
        return sparse.vstack([known, self._fresh_counts(inputs[new])], "csr")[rows]

    def _fresh_counts(self, inputs: Texts) -> sparse.csr_array:
        parts = []
        for found, counts in self._all_counts(inputs.items):
            columns = np.array([self.columns.get(term, -1) for term in found], int)
            kept = np.flatnonzero(columns >= 0)
            placing = sparse.csr_array((np.ones(len(kept)), (kept, columns[kept])), shape=(len(found), len(self.idf)))
            parts.append(counts @ placing)
        return sum(parts[1:], parts[0]).sorted_indices()

    def prepare(self, inputs: Texts) -> Matrix:
        counts = self.counts(inputs)
        counts.data = (1 + np.log(counts.data)) * self.idf[counts.indices]
        return Matrix(self.length * unit_rows(counts) if self.unit_length else counts)

    def forward(self, batch: Batch) -> Encoding:
        return Encoding(self.length * super().forward(batch).pooled)  # The network has scaled its output anew.

    def linear_inputs(self) -> list[str]:
        return [""] if self.skip_path_cost else []

    def column_parts(self, inputs: Texts) -> dict[int, Part] | None:
        if self.characters or self.ngrams > 1:  # A column is then no single word.
            return None
        terms = {unicodedata.normalize("NFKC", word): part for word, part in words(inputs.items[0]).items()}
        return {self.columns[term]: part for term, part in terms.items() if term in self.columns}

    def onnx_adapter(self, schema: Schema) -> "TermAdapter":
        return TermAdapter(self, schema)

    def save(self, folder: Path) -> dict[str, Any]:
        return {"terms": list(self.columns), "idf": self.idf.tolist(), "length": self.length}

    def restore(self, state: dict[str, Any], folder: Path) -> Self:
        self.columns = {term: column for column, term in enumerate(state["terms"])}
        self.idf, self.length = np.array(state["idf"]), state.get("length", self.length)
        return self.build_layer(len(self.idf), is_sparse=True)


def share_length(columns: list[Tfidf]) -> None:
    """Give the fitted text columns of one row about unit length together, each by how much it says.

    At equal lengths, three words of a topic would weigh as much as a whole text, and be learned by heart.
    """
    total = sum(column.information for column in columns)
    for column in columns:
        column.length = max((column.information / total) ** 0.5, _LEAST_LENGTH)


class TermAdapter(OnnxAdapter):
    """Takes `counts`, [batch, terms]."""

    encoder: Tfidf

    def __init__(self, encoder: Tfidf, schema: Schema) -> None:
        super().__init__(encoder, schema)
        self.terms, self.idf = list(encoder.columns), torch.tensor(encoder.idf).float()

    def feed(self, inputs: Texts) -> dict[str, np.ndarray]:
        return {"counts": self.encoder.counts(inputs).astype(np.float32).toarray()}

    def forward(self, batch: Batch) -> Batch:
        counts = batch["counts"]
        weights = (counts > 0) * (1 + counts.clamp(min=1).log()) * self.idf
        return {"features": self.encoder.length * F.normalize(weights) if self.encoder.unit_length else weights}

    def metadata(self) -> dict[str, Any]:
        of_characters = ["character_lengths", "most_word_characters"] if self.encoder.characters else []
        constants = {name: self.encoder.constants[name] for name in ["token_pattern", *of_characters]}
        # Each language has its own escapes for a code point, but all take the character itself.
        pattern = _ESCAPE.sub(lambda found: chr(int(found[0][2:], 16)), constants["token_pattern"])
        return {"terms": self.terms} | constants | {"token_pattern": pattern}

    def feeds(self) -> list[dict[str, Any]]:
        from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

        vocabulary = self.encoder.columns | {"[UNK]": len(self.terms)}
        tokenizer = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
        tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
        tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(PORTABLE_TOKEN), "removed", invert=True)
        settings = {name: value for name, value in self.metadata().items() if name != "terms"}
        return [{"kind": "terms", "tokenizer": tokenizer.to_str(), **settings, "token_pattern": PORTABLE_TOKEN}]

    def probes(self) -> Texts:
        return self.random_texts(self.terms[:2000])


def _count_terms(rows: Iterable[Iterable[list[str]]]) -> tuple[list[str], sparse.csr_array]:
    """Return the distinct terms in order of appearance and their counts, [rows, terms]. A row comes in pieces."""
    column_of: dict[str, int] = defaultdict(count().__next__)
    columns, offsets = array("i"), [0]
    for pieces in rows:
        for terms in pieces:
            columns.extend(map(column_of.__getitem__, terms))
        offsets.append(len(columns))
    cells = (np.ones(len(columns)), np.array(columns, np.int32), offsets)
    counts = sparse.csr_array(cells, shape=(len(offsets) - 1, len(column_of)))
    counts.sum_duplicates()
    return list(column_of), counts
