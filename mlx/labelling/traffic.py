"""One pass over a file of new rows: its tallies, a random sample of it, and its strangest rows."""

import hashlib
from collections import Counter
from dataclasses import replace

import numpy as np

from mlx.datasets import Dataset
from mlx.datasets.dataset import row_keys
from mlx.datasets.parsing.table import objects
from mlx.evaluation.segments import segment_names
from mlx.model import Model
from mlx.model.profile import Profile
from mlx.model.profile.tally import Tally, counted, counts_below
from mlx.training.profiles import vectors_of

_STRANGEST_ROWS = 24


class Lowest:
    """The rows with the lowest values so far, in rising order."""

    def __init__(self, count: int) -> None:
        self.count, self.values = count, np.empty(0)
        self.rows: Dataset | None = None

    def offer(self, rows: Dataset, values: np.ndarray) -> None:
        best = np.argsort(values, kind="stable")[: self.count]
        own, values = Dataset(rows.source, objects(rows.ids[best].tolist()), rows.inputs[best]), values[best]
        if self.rows:
            own = replace(own, ids=np.append(self.rows.ids, own.ids), inputs=self.rows.inputs.joined(own.inputs))
        values = np.append(self.values, values)
        best = np.argsort(values, kind="stable")[: self.count]
        self.rows, self.values = own[best], values[best]


class Traffic:
    """The sample goes by hashes of the rows, so the same file always gives the same one, in a random order."""

    def __init__(self, model: Model, profile: Profile, sample_size: int) -> None:
        self.model, self.profile, self.whole = model, profile, Tally()
        self.segments: dict[str, Tally] = {}
        self.word_columns: set[str] = set()
        self.sample, self.strangest = Lowest(sample_size), Lowest(_STRANGEST_ROWS)

    def add(self, rows: Dataset) -> None:
        model, profile, traits = self.model, self.profile, rows.inputs.traits()
        numbers, strangeness = profile.measured(traits, len(rows), vectors_of(model, rows.inputs, profile.embeddings))
        given = [set(line["labels"]) for line in model.lines(rows.inputs, top=0)]
        self.word_columns |= traits.words.keys()

        def tally(own: np.ndarray) -> Tally:
            terms = {name: counted(sets[row] for row in own) for name, sets in traits.sets.items()}
            below = {name: counts_below(values[own], profile.numbers[name].cuts) for name, values in numbers.items()}
            fired = Counter(name for row in own for name in given[row])
            return Tally(len(own), terms, below, fired, int((strangeness[own] > 1).sum()))

        self.whole.add(tally(np.arange(len(rows))))
        if rows.segments is not None:
            names = segment_names([*self.segments, *(value for value, _ in Counter(rows.segments).most_common())])
            of_rows = np.array([names[cell] for cell in rows.segments])
            for name in [name for name in self.segments if names[name] != name]:  # Days have become months, say.
                self.segments.setdefault(names[name], Tally()).add(self.segments.pop(name))
            for name in dict.fromkeys(of_rows.tolist()):
                self.segments.setdefault(name, Tally()).add(tally(np.flatnonzero(of_rows == name)))
        hashes = (hashlib.blake2b(key.encode(), digest_size=6).digest() for key in row_keys(rows))
        self.sample.offer(rows, np.array([int.from_bytes(each) for each in hashes], float))
        self.strangest.offer(rows, -strangeness)
