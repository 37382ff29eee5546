from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlx.datasets import as_inputs
from mlx.encoders.tfidf import TOKEN, Tfidf

TEXTS = ["Charged twice!", "charges, charged twice", "红色的船 chars", "红色 twice twice", ""]


@given(st.text(st.characters(codec="ascii")))
def test_the_quick_way_for_ascii_finds_the_same_words(text):
    assert Tfidf().terms(text) == [match[0] for match in TOKEN.finditer(text.lower())]


def test_runs_of_characters_are_counted_as_by_hand_also_in_unseen_words():
    encoder = Tfidf(characters=True).fit(as_inputs(TEXTS))
    texts = [*TEXTS, "recharged twice"]
    for text, found in zip(texts, encoder.counts(as_inputs(texts)).toarray(), strict=True):
        words = [f"<{word}>" for word in encoder.terms(text) if word.isascii() and len(word) > 1]
        runs = [f"#{word[i : i + n]}" for word in words for n in (3, 4, 5) for i in range(len(word) - n + 1)]
        expected = Counter([*encoder.terms(text), *runs])
        assert found.tolist() == [expected[term] for term in encoder.columns]
    assert found[encoder.columns["#charg"]] == 1 and "recharged" not in encoder.columns


@pytest.mark.parametrize("characters", [False, True])
def test_a_training_text_is_tokenised_once(characters, monkeypatch):
    seen, original = [], Tfidf._terms_by_piece
    monkeypatch.setattr(Tfidf, "_terms_by_piece", lambda self, text: seen.append(text) or original(self, text))
    encoder = Tfidf(characters=characters).fit(as_inputs(TEXTS[:3]))
    first = encoder.prepare(as_inputs(TEXTS[::-1])).matrix
    assert sorted(seen) == sorted(TEXTS)
    np.testing.assert_array_equal(first.toarray(), encoder.prepare(as_inputs(TEXTS[::-1])).matrix.toarray())
