"""The modality of multi-instance learning: a row is a bag, and a label holds if one of its instances shows it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from mlx.base.errors import MlxError, require
from mlx.base.limits import Limits, TooLarge
from mlx.datasets.checks.copies import codes_of, concatenated
from mlx.datasets.modalities import modality
from mlx.datasets.modalities.base import Inputs, ItemInputs, Part, Probes, RequestRow, shortened
from mlx.datasets.modalities.features import Features
from mlx.datasets.modalities.traits import Traits
from mlx.datasets.options import ReadOptions, Request, Schema
from mlx.datasets.parsing.table import Rows, Table

EMPTY = "is an empty bag; give it an instance, or leave the row out"
_INSTANCES_SHOWN = 3
_REQUESTED_INSTANCES_A_ROW = 16  # On average, of the most rows that a request may have.


@dataclass(frozen=True)
class Bags(Inputs):
    """All the bags' instances, one bag after another.

    Attributes:
        sizes: [rows] the number of instances of each bag, which is never 0.
    """

    kind = "bag"
    default_head = "instance"

    instances: Inputs
    sizes: np.ndarray

    @classmethod
    def of(cls, lines: Inputs, row_of_line: np.ndarray) -> Self:
        """Gather lines into the rows that `row_of_line` numbers from 0. They keep their order within a bag."""
        return cls(lines[np.argsort(row_of_line, kind="stable")], np.bincount(row_of_line))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        starts = np.cumsum(self.sizes) - self.sizes
        return type(self)(self.instances[ranges(starts[rows], self.sizes[rows])], self.sizes[rows])

    def joined(self, other: Self) -> Self:
        return type(self)(self.instances.joined(other.instances), np.concatenate([self.sizes, other.sizes]))

    def contents(self) -> Iterator[bytes]:
        contents = self.instances.contents()
        for size in self.sizes.tolist():  # Sorted, since a bag has no order.
            yield concatenated(sorted(islice(contents, size)))

    def copies(self) -> np.ndarray:
        by_bag = np.split(self.instances.copies(), np.cumsum(self.sizes))[:-1]
        return codes_of(np.unique(codes).tobytes() for codes in by_bag)

    @property
    def is_read_lazily(self) -> bool:
        return self.instances.is_read_lazily

    @property
    def kinds(self) -> list[str]:
        return [self.kind, self.instances.kind]

    def each_input(self) -> dict[str, Inputs]:
        return self.instances.each_input()

    def traits(self, name: str | None = None) -> Traits:
        return self.instances.traits().of_groups(self.sizes) | Traits(numbers={"length of bag": 1.0 * self.sizes})

    @classmethod
    def default_encoder(cls, options: Collection[str]) -> str:
        raise MlxError("bags take the encoder of their instances; give both kinds, as `inputs.kinds` lists them")

    @classmethod
    def from_values(cls, values: Rows, request: Request) -> Self:
        inner = replace(request, schema=request.schema and request.schema.instances)
        reader = modality(inner.schema.kind) if inner.schema else Features
        bags = [_as_list(bag, f"inputs[{row}]") for row, bag in enumerate(values)]
        flat, sizes = [instance for bag in bags for instance in bag], np.array(list(map(len, bags)), int)
        places = [f"inputs[{row}][{place}]" for row, bag in enumerate(bags) for place in range(len(bag))]
        if issubclass(reader, ItemInputs):
            return cls(reader.from_values(list(map(reader.read_value, flat, places)), inner), sizes)
        if flat and all(isinstance(instance, dict) for instance in flat):
            table = Table("inputs", pd.DataFrame(flat, places, dtype=object), "", has_header=False)
            return cls(Features.from_table(table, [], table.columns.names, inner, Path()), sizes)
        width = len(inner.schema.columns) if inner.schema else np.size(flat[0])
        for instance, place in zip(flat, places, strict=True):
            if np.shape(instance) != (width,):
                raise MlxError(f"{place}: has the shape {np.shape(instance)}, but an instance has {width} values")
        return cls(Features.from_values(flat, inner), sizes)

    def schema(self, labels: list[str]) -> Schema:
        inner = self.instances.schema([])
        return Schema(self.kind, labels, inner.columns, instances=inner)

    def conformed(self, schema: Schema, source: str) -> Self:
        assert schema.instances
        found, expected = self.instances.kind, schema.instances.kind
        require(found == expected, f"{source}: holds bags of {found}, but the model takes bags of {expected}")
        return replace(self, instances=self.instances.conformed(schema.instances, source))

    def checked(self, options: ReadOptions, is_part: bool = False, in_training: bool = False) -> Self:
        if (instances := self.instances.checked(options)) is self.instances:
            return self
        row_of_line, kept = np.repeat(np.arange(len(self)), self.sizes), np.flatnonzero(instances.present)
        sizes = np.bincount(row_of_line[kept], minlength=len(self))
        require(sizes.all(), f"none of the instances of bag number {sizes.argmin() + 1} can be read; leave it out")
        return type(self)(instances[kept], sizes)

    def _bag(self, row: int) -> Inputs:
        return self[row : row + 1].instances

    def excerpt(self, row: int) -> str:
        bag = self._bag(row)
        shown = [shortened(bag.excerpt(place), 130) for place in range(min(len(bag), _INSTANCES_SHOWN))]
        if len(bag) > len(shown):
            shown.append(f"and {len(bag) - len(shown):,} more")
        return "\n".join(shown)

    def preview(self, row: int) -> dict[str, str]:
        return self._bag(row).preview(0) | {"text": self.excerpt(row)}

    def parts(self, row: int) -> list[Part]:
        bag = self._bag(row)
        return [{"instance": place, "excerpt": shortened(bag.excerpt(place), 300)} for place in range(len(bag))]

    def probes(self, row: int) -> Probes:
        """Each instance is scored alone. Taking one out would show nothing where another has the same label."""
        bag = self._bag(row)
        return Probes(self.parts(row), type(self)(bag, np.ones(len(bag), int)), are_alone=True)

    def highlighted(self, row: int, parts: list[Part]) -> list[dict[str, Any]]:
        bag = self._bag(row)
        titled = ({"title": f"instance {part['instance']} of {len(bag)}", **part} for part in parts[:_INSTANCES_SHOWN])
        return [{"items": [part | bag.preview(part["instance"]) for part in titled]}]

    def column_roles(self, name: str) -> dict[str, list[str]]:
        sizes = f"{self.sizes.sum():,} in all, {self.sizes.min():,} to {self.sizes.max():,} a bag"
        return self.instances.column_roles(name) | {"instances": [sizes]}

    @classmethod
    def request_row(cls, schema: Schema) -> RequestRow:
        assert schema.instances
        inner = modality(schema.instances.kind).request_row(schema.instances)
        return RequestRow(list[inner.type], f"Bags, each a list. {inner.description}", [inner.example])  # type: ignore[name-defined]

    @classmethod
    def from_request(cls, rows: dict[str, Any], request: Request, limits: Limits) -> Self:
        assert request.schema and request.schema.instances
        bags, inner = {place: _as_list(row, place) for place, row in rows.items()}, request.schema.instances
        flat = {f"{place}[{index}]": instance for place, bag in bags.items() for index, instance in enumerate(bag)}
        if len(flat) > (most := _REQUESTED_INSTANCES_A_ROW * limits.rows):
            raise TooLarge(f"inputs has {len(flat):,} instances, past the limit of {most:,}")
        instances = modality(inner.kind).from_request(flat, replace(request, schema=inner), limits)
        return cls(instances, np.array(list(map(len, bags.values())), int))


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the numbers from each start on, as many as its size, one run after another."""
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())


def _as_list(bag: Any, place: str) -> list[Any]:
    bag = bag.to_dict("records") if isinstance(bag, pd.DataFrame) else bag
    require(isinstance(bag, list | tuple | np.ndarray), f"{place}: is a {type(bag).__name__}, not a list of instances")
    require(len(bag), f"{place}: {EMPTY}")
    return list(bag)
