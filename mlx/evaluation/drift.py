"""Whether new rows differ from a profile by more than chance would have it.

Each trait is a count, which Fisher's exact test compares with the profile's. The level of false alarms is divided
among the kinds of traits, and within each among its tests (Bonferroni).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.stats import hypergeom

from mlx.datasets.modalities.traits import ANY_WORD, WIDE_TABLE
from mlx.model.profile import EMBEDDING, Profile
from mlx.model.profile.tally import Tally

KINDS = ("words", "columns", "embeddings", "labels", "unfamiliar")
_FALSE_ALARMS = 0.04
_LEAST_ODDS_RATIO = 1.3  # Among very many rows, every difference is certain, but not every one matters.
_FEWEST_ROWS_OF_A_NEW_TERM = 3


class Shift(NamedTuple):
    """The share of the rows that have a trait, `before` in the profile and `now`."""

    kind: str
    column: str
    trait: str
    before: float
    now: float
    p_value: float
    drifted: bool

    def described(self) -> dict[str, object]:
        return {name: value for name, value in self._asdict().items() if name != "kind"}


class _Count(NamedTuple):
    kind: str
    column: str
    trait: str
    before: int
    rows_before: int
    now: int
    rows_now: int


def shifts(profile: Profile, tally: Tally, word_columns: set[str]) -> list[Shift]:
    """Return every test, the clearest first."""
    if not (counts := [each for each in _counts(profile, tally, word_columns) if each.rows_before and each.rows_now]):
        return []
    kinds, _, _, before, rows_before, now, rows_now = map(np.array, zip(*counts, strict=True))
    draws = (rows_before + rows_now, before + now, rows_now)
    p_values = np.minimum(2 * np.minimum(hypergeom.cdf(now, *draws), hypergeom.sf(now - 1, *draws)), 1)
    odds = [(part + 0.5) / (whole - part + 0.5) for part, whole in [(before, rows_before), (now, rows_now)]]
    names, kind_of, tests = np.unique(kinds, return_inverse=True, return_counts=True)
    is_clear = p_values <= _FALSE_ALARMS / len(names) / tests[kind_of]
    drifted = is_clear & (np.abs(np.log(odds[1] / odds[0])) >= np.log(_LEAST_ODDS_RATIO))
    found = [
        Shift(
            *count[:3], count.before / count.rows_before, count.now / count.rows_now, float(p_value), bool(is_drifted)
        )
        for count, p_value, is_drifted in zip(counts, p_values, drifted, strict=True)
    ]
    return sorted(
        found, key=lambda shift: (not shift.drifted, shift.p_value, -abs(shift.now - shift.before), shift.trait)
    )


def _counts(profile: Profile, tally: Tally, word_columns: set[str]) -> Iterator[_Count]:
    for column, (listed, most_unlisted) in profile.terms.items():
        kind, now = "words" if column in word_columns else "columns", tally.terms[column]
        before_all, now_all = (
            (listed.get(ANY_WORD, 0), now[ANY_WORD]) if kind == "words" else (profile.rows, tally.rows)
        )
        # A term that the profile lacks is taken to have been as common as it could have been.
        least = max(_FEWEST_ROWS_OF_A_NEW_TERM, 2 * most_unlisted * now_all / max(before_all, 1))
        new = {term: most_unlisted for term, count in now.items() if count >= least and term not in listed}
        for term, before in (listed | new).items():
            named = (term, "not zero") if column == WIDE_TABLE else (column, term or "missing")
            yield _Count(kind, *named, before, before_all, now[term], now_all)
    for column, (cuts, below, rows) in profile.numbers.items():
        traits = [*(f"at most {cut:.4g}" for cut in cuts), "missing"]
        for trait, before, count in zip(traits, below, tally.below.get(column, ()), strict=False):
            if 0 < before + count < rows + tally.rows:
                yield _Count(
                    "embeddings" if column.startswith(EMBEDDING) else "columns",
                    column,
                    trait,
                    before,
                    rows,
                    count,
                    tally.rows,
                )
    for label, before in profile.decisions.fired.items():
        yield _Count("labels", "", label, before, profile.decisions.rows, tally.fired[label], tally.rows)
    if profile.usual:
        yield _Count("unfamiliar", "", "unfamiliar rows", *profile.unfamiliar, tally.unfamiliar, tally.rows)


def clearest(found: list[Shift], kind: str, most: int) -> list[Shift]:
    """Return the first shifts of a kind. A number is shown by its clearest cut alone."""
    by_subject: dict[tuple[str, str], Shift] = {}
    for shift in (shift for shift in found if shift.kind == kind):
        is_of_number = shift.kind != "words" and (shift.trait.startswith("at most ") or shift.trait == "missing")
        by_subject.setdefault((shift.column, "" if is_of_number else shift.trait), shift)
    return list(by_subject.values())[:most]
