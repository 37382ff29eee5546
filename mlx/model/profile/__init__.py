"""What a model's training rows were like, as counts and means from which no row can be read."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy import sparse

from mlx.base.storage import write_json
from mlx.calibration import Prediction, Scored
from mlx.datasets import Labels
from mlx.datasets.modalities.traits import Traits
from mlx.model.profile.spread import Spread
from mlx.model.profile.tally import counted, counts_below

Blocks = Mapping[str, sparse.csr_array]  # Rows' vectors, as `RowVectors` has them.
SHARES = (0.1, 0.25, 0.5, 0.75, 0.9)
_FEWEST_ROWS_OF_A_TERM, _MOST_TERMS, _USUAL_SHARE = 5, 3000, 0.99
EMBEDDING, _MOST_LABELS = "embedding", 5000
_ARRAYS = "profile.safetensors"


class Terms(NamedTuple):
    """The rows that have each word or category of a column. No other term is in more than `most_unlisted` rows."""

    counts: dict[str, int]
    most_unlisted: int


class Number(NamedTuple):
    """Quantiles, each the mean of five values, with the counts of `counts_below` among so many `rows`."""

    cuts: list[float]
    below: list[int]
    rows: int


class Decisions(NamedTuple):
    """How the model decided on rows that it had not trained on.

    Attributes:
        fired: The rows that got each label.
        doubt: Each label's mean of p(1 - p), which says how much a row teaches about it.
    """

    rows: int
    fired: dict[str, int]
    doubt: dict[str, float]
    micro_f1: float | None


@dataclass(frozen=True)
class Profile:
    """`mlx drift` compares new rows with it, and an update through `init=` keeps rows like these from changing.

    Attributes:
        rows: The number that the `terms` were counted in.
        spreads: Of the model's own vectors, by block. Those in `embeddings` are dense, and are watched for drift.
        usual: For each measure of a row's strangeness, its median and the limit that 99% of the rows stay within.
        unfamiliar: How many rows passed one of those limits, and of how many.
    """

    FILE: ClassVar = "profile.json"

    rows: int
    terms: dict[str, Terms]
    numbers: dict[str, Number]
    spreads: dict[str, Spread]
    embeddings: list[str]
    usual: dict[str, tuple[float, float]] = field(default_factory=dict)
    unfamiliar: tuple[int, int] = (0, 0)
    decisions: Decisions = field(default_factory=lambda: Decisions(0, {}, {}, None))

    @classmethod
    def of(cls, traits: Traits, rows: int, blocks: Blocks, embeddings: Collection[str]) -> Self:
        """`blocks` may be of fewer rows. Half of those place the directions, and the others show how rows vary."""
        count = min((block.shape[0] for block in blocks.values()), default=0)
        spreads = {key: Spread.of(block[count // 2 :] if embeddings else block) for key, block in blocks.items()}
        judged = min(count // 2, rows) if embeddings else rows
        profile = cls(rows, {name: _terms(sets) for name, sets in traits.sets.items()}, {}, spreads, [*embeddings])
        places, distances = profile._placed({key: block[:judged] for key, block in blocks.items()})
        profile = replace(profile, numbers={name: _number(own) for name, own in (traits.numbers | places).items()})
        measures = {name: own[:judged] for name, own in (profile._oddities(traits, 1) | distances).items()}
        usual = {name: (float(np.median(own)), _quantile(own, _USUAL_SHARE)) for name, own in measures.items()}
        profile = replace(profile, usual=usual)
        return replace(profile, unfamiliar=(int((profile._strangeness(measures, judged) > 1).sum()), judged))

    def measured(self, traits: Traits, rows: int, blocks: Blocks) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return new rows' values of each of the `numbers`, and [rows] their strangeness. Past 1, one is unfamiliar."""
        places, distances = self._placed(blocks)
        numbers = {name: own for name, own in (traits.numbers | places).items() if name in self.numbers}
        return numbers, self._strangeness(self._oddities(traits, 0) | distances, rows)

    def _placed(self, blocks: Blocks) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        placed = {key: self.spreads[key].placed(blocks[key]) for key in self.embeddings}
        columns = (column for places, _ in placed.values() for column in places.T)
        directions = {f"{EMBEDDING} {number}": column for number, column in enumerate(columns, 1)}
        return directions, {f"{EMBEDDING} {key}": distances for key, (_, distances) in placed.items()}

    def _oddities(self, traits: Traits, own_count: int) -> dict[str, np.ndarray]:
        """The share of each row's terms that are rare, and how far out its most extreme number lies."""
        found = {}
        for name, sets in traits.sets.items():
            counts, most_unlisted = self.terms[name]
            fewest = max(most_unlisted + 1, _FEWEST_ROWS_OF_A_TERM)
            # A row that was itself counted does not vouch for its terms.
            known = {term for term, count in counts.items() if count - own_count >= fewest}
            found[name] = np.array([len(own - known) / (len(own) + 2 * (name in traits.words) or 1) for own in sets])
        excesses = [
            np.nan_to_num(np.maximum(cuts[0] - values, values - cuts[-1]) / (cuts[-1] - cuts[0]))
            for name, values in traits.numbers.items()
            if name in self.numbers and len(cuts := self.numbers[name].cuts) > 1 and not name.startswith("length of ")
        ]
        return found | ({"numbers": np.max(excesses, axis=0)} if excesses else {})

    def _strangeness(self, measures: Mapping[str, np.ndarray], rows: int) -> np.ndarray:
        pairs = ((measures[name], *usual) for name, usual in self.usual.items())
        scaled = [(values - median + 1e-3) / (limit - median + 1.001e-3) for values, median, limit in pairs]
        return np.max([np.zeros(rows), *scaled], axis=0)

    def with_decisions(self, names: list[str], prediction: Prediction, truth: Labels | None = None) -> Self:
        probabilities = prediction.probabilities
        fired, doubt = (
            np.bincount(prediction.labels.ravel(), values.ravel(), len(names))
            for values in (prediction.chosen, probabilities * (1 - probabilities))
        )
        micro_f1 = None
        if truth is not None:
            counts = (
                Scored(prediction.logits, None, prediction.columns).cells(truth.matrix).counts(0, prediction.chosen)
            )
            micro_f1 = float(2 * counts.hits.sum() / max((counts.predicted + counts.positives).sum(), 1))
        rows, shown = len(probabilities), np.argsort(-fired, kind="stable")[:_MOST_LABELS]
        by_name = {names[j]: int(fired[j]) for j in shown}, {names[j]: float(f"{doubt[j] / rows:.3g}") for j in shown}
        return replace(self, decisions=Decisions(rows, *by_name, micro_f1))

    def relabelled(self, old: list[str], columns: np.ndarray, new: list[str]) -> Self:
        """Nothing is known of how often a merged label fires, until the model is calibrated."""
        parts = np.bincount(columns + 1)[columns + 1]
        names = {name: new[j] for name, j, count in zip(old, columns, parts, strict=True) if j >= 0 and count == 1}
        fired = {names[name]: count for name, count in self.decisions.fired.items() if name in names}
        doubt = {names[name]: value for name, value in self.decisions.doubt.items() if name in names}
        return replace(self, decisions=self.decisions._replace(fired=fired, doubt=doubt))

    def save(self, folder: Path) -> None:
        by_block = (spread.arrays(f"{index}.") for index, spread in enumerate(self.spreads.values()))
        save_file({name: array for arrays in by_block for name, array in arrays.items()}, folder / _ARRAYS)
        write_json(folder / self.FILE, vars(self) | {"spreads": list(self.spreads)})

    @classmethod
    def load(cls, folder: Path) -> Self:
        state, arrays = json.loads((folder / cls.FILE).read_bytes()), load_file(folder / _ARRAYS)
        state["terms"] = {name: Terms(*own) for name, own in state["terms"].items()}
        state["numbers"] = {name: Number(*own) for name, own in state["numbers"].items()}
        state["spreads"] = {key: Spread.from_arrays(arrays, f"{index}.") for index, key in enumerate(state["spreads"])}
        return cls(**state | {"decisions": Decisions(*state["decisions"])})


def _terms(sets: list[set[str]]) -> Terms:
    counts = counted(sets)
    ordered = sorted(counts.values(), reverse=True)
    fewest = max(_FEWEST_ROWS_OF_A_TERM, ordered[_MOST_TERMS] + 1 if len(ordered) > _MOST_TERMS else 0)
    listed = {term: count for term, count in sorted(counts.items()) if count >= fewest}
    return Terms(listed, max((count for count in ordered if count < fewest), default=0))


def _number(values: np.ndarray) -> Number:
    known = values[~np.isnan(values)]
    cuts = sorted({_quantile(known, share) for share in SHARES}) if len(known) >= _FEWEST_ROWS_OF_A_TERM else []
    return Number(cuts, counts_below(values, cuts).tolist(), len(values))


def _quantile(values: np.ndarray, share: float) -> float:
    start = int(np.clip(share * len(values) - 2, 0, max(len(values) - _FEWEST_ROWS_OF_A_TERM, 0)))
    return float(np.sort(values)[start : start + _FEWEST_ROWS_OF_A_TERM].mean(dtype=float))
