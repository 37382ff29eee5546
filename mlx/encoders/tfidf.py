"""TF-IDF features of a text, in any script."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse

from mlx.datasets import Schema, Texts
from mlx.encoders.base import Recipe, light_recipe
from mlx.encoders.matrices import Matrix
from mlx.encoders.onnx_adapters import TermAdapter
from mlx.encoders.scaling import unit_rows
from mlx.encoders.shallow import ShallowEncoder
from mlx.errors import require

# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces, so each character is a token.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
# `\w` leaves out the combining marks within Arabic, Hebrew and Indic words.
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
TOKEN = re.compile(rf"([{_UNSPACED}])|((?:[^\W{_UNSPACED}]|[{_MARKS}])+|[!?$%\u2600-\u27bf\U0001f300-\U0001faff])")
_PIECE_LENGTH = 16_384
_PIECE = re.compile(rf".{{1,{_PIECE_LENGTH}}}(?=\s|\Z)|.{{1,{_PIECE_LENGTH}}}", re.DOTALL)  # Up to a space, if any.


class Tfidf(ShallowEncoder):
    """Sublinear TF-IDF at unit length, into a shallow network.

    Args:
        ngrams: 2 adds pairs of words. Characters of a script without spaces are always paired.
        max_features: The most terms to keep, commonest first.
        skip_path: Also train the linear member, an SVM.
    """

    kind = "text"
    constants = {**ShallowEncoder.constants, "token_pattern": TOKEN.pattern}

    def __init__(
        self,
        ngrams: int = 1,
        max_features: int = 30000,
        hidden: int = 96,
        linear: int = 32,
        dropout: float = 0.5,
        input_dropout: float = 0.2,
        skip_path: bool = True,
    ) -> None:
        super().__init__(hidden, linear, dropout, input_dropout)
        require(ngrams in (1, 2), "encoder.ngrams must be 1 or 2")
        require(max_features > 0, "encoder.max_features must be positive")
        self.ngrams, self.max_features = ngrams, max_features
        self.skip_path_cost = 1.0 if skip_path else None

    def recipe(self, rows: int) -> Recipe:
        return light_recipe(rows, lr=6e-3, patience=3)

    def terms(self, text: str) -> list[str]:
        return [term for terms in self._terms_by_piece(text) for term in terms]

    def _terms_by_piece(self, text: str) -> Iterator[list[str]]:
        """A long text goes a piece at a time, so that it takes little memory and lets other threads run."""
        last: list[tuple[str, str]] = []
        for piece in [text] if len(text) <= _PIECE_LENGTH else (found[0] for found in _PIECE.finditer(text)):
            tokens = re.findall(self.constants["token_pattern"], unicodedata.normalize("NFKC", piece).lower())
            pairs = [(one, two) for one, two in pairwise(last + tokens) if self.ngrams == 2 or (one[0] and two[0])]
            yield ["".join(token) for token in tokens] + [f"{''.join(one)} {''.join(two)}" for one, two in pairs]
            last = tokens[-1:] or last

    def fit(self, inputs: Texts) -> Self:
        in_texts = Counter(term for text in inputs.items for term in dict.fromkeys(self.terms(text)))
        require(in_texts, "the training texts hold no words")
        common = in_texts.most_common(self.max_features)
        common = [(term, count) for term, count in common if count > 1] or common
        idf = np.log((1 + len(inputs)) / (1 + np.array([count for _, count in common]))) + 1
        return self.restore({"terms": [term for term, _ in common], "idf": idf.tolist()}, Path())

    def counts(self, inputs: Texts) -> sparse.csr_array:
        """[rows, terms]."""
        found = list(map(self._columns_of, inputs.items))
        offsets = np.cumsum([0, *map(len, found)])
        cells = (np.ones(offsets[-1]), np.concatenate([np.empty(0, np.int32), *found]), offsets)
        counts = sparse.csr_array(cells, shape=(len(inputs), len(self.idf)))
        counts.sum_duplicates()
        return counts

    def _columns_of(self, text: str) -> np.ndarray:
        pieces = self._terms_by_piece(text)
        return np.concatenate(
            [np.array([self.columns[t] for t in own if t in self.columns], np.int32) for own in pieces]
        )

    def prepare(self, inputs: Texts) -> Matrix:
        counts = self.counts(inputs)
        counts.data = (1 + np.log(counts.data)) * self.idf[counts.indices]
        return Matrix(unit_rows(counts))

    def linear_inputs(self) -> list[str]:
        return [""] if self.skip_path_cost else []

    def onnx_adapter(self, schema: Schema) -> TermAdapter:
        return TermAdapter(self, schema)

    def save(self, folder: Path) -> dict[str, Any]:
        return {"terms": list(self.columns), "idf": self.idf.tolist()}

    def restore(self, state: dict[str, Any], folder: Path) -> Self:
        self.columns = {term: column for column, term in enumerate(state["terms"])}
        self.idf = np.array(state["idf"])
        return self.build_layer(len(self.idf), is_sparse=True)
