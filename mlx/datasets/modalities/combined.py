"""Several inputs in one row, each of its own modality."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np

from mlx.base.errors import MlxError, listing, require
from mlx.base.limits import Limits
from mlx.datasets.checks.copies import are_common, codes_of, concatenated, digest, first_rows
from mlx.datasets.checks.giveaways import Giveaway
from mlx.datasets.labels import Labels
from mlx.datasets.modalities import modality
from mlx.datasets.modalities.base import Inputs, ItemInputs, Part, Probes, RequestRow, shortened
from mlx.datasets.modalities.traits import Traits
from mlx.datasets.options import ReadOptions, Request, Schema
from mlx.datasets.parsing.table import Columns, Rows

_ROWS_SAMPLED = 1000
_FEWEST_WORDS = 6  # Of a text that many rows share, for those to be copies.


@dataclass(frozen=True)
class Combined(Inputs):
    """`parts` holds each input by name: a text or an image by its column's, and the features as "features"."""

    kind = "combined"
    can_be_empty = True
    encoder_setting = "encoder"

    parts: dict[str, Inputs]

    @classmethod
    def of(cls, parts: dict[str, Inputs]) -> Inputs:
        """Return the inputs combined, or the only one as it is."""
        return cls(parts) if len(parts) > 1 else next(iter(parts.values()))

    def __len__(self) -> int:
        return len(next(iter(self.parts.values())))

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, parts={name: part[rows] for name, part in self.parts.items()})

    def joined(self, other: Self) -> Self:
        return replace(self, parts={name: part.joined(other.parts[name]) for name, part in self.parts.items()})

    def contents(self) -> Iterator[bytes]:
        rows = zip(*(part.contents() for part in self.parts.values()), strict=True)
        return (concatenated(row) if any(row) else b"" for row in rows)

    def copies(self) -> np.ndarray:
        """Rows are copies if all their inputs are, or if one of the main inputs is, whatever its metadata."""
        codes = {name: part.copies() for name, part in self.parts.items()}
        by_row = zip(*(part_codes.tolist() for part_codes in codes.values()), strict=True)
        whole = codes_of(row if max(row) >= 0 else () for row in by_row)
        main = [np.where(are_common(codes[name]), -1, codes[name]) for name in self._main_inputs()]
        return np.where(whole < 0, -1, first_rows(whole, *main))

    def near_copy_hashes(self, is_query: bool) -> Iterator[list[bytes]]:
        items = [name for name, part in self.parts.items() if isinstance(part, ItemInputs)]
        parts = [self.parts[name] for name in (items if is_query else self._main_inputs())]
        by_part = [zip(map(digest, part.contents()), part.near_copy_hashes(is_query), strict=True) for part in parts]
        for _ in range(len(self)):
            yield [key for whole, near in map(next, by_part) for key in (whole, *near) if key]

    def traits(self, name: str | None = None) -> Traits:
        return reduce(Traits.__or__, (part.traits(own) for own, part in self.parts.items()))

    def _main_inputs(self) -> list[str]:
        """Of each kind but features, the longest input, such as a body and not its title.

        A short text that many rows share, such as a topic, does not count, since it cannot identify a row.
        """
        sample = self[np.unique(np.linspace(0, len(self) - 1, _ROWS_SAMPLED).astype(int))]
        longest: dict[str, tuple[int, str]] = {}
        for name, part in sample.parts.items():
            excerpts = list(filter(None, map(part.excerpt, range(len(part))))) if isinstance(part, ItemInputs) else []
            is_topic = (
                part.is_line_of_text
                and 2 * len(set(excerpts)) < len(excerpts)
                and len(max(excerpts, key=len).split()) < _FEWEST_WORDS
            )
            if excerpts and not is_topic:
                longest[part.kind] = max(longest.get(part.kind, (0, name)), (sum(map(len, excerpts)), name))
        return [name for _, name in longest.values()]

    @property
    def is_read_lazily(self) -> bool:
        return any(part.is_read_lazily for part in self.parts.values())

    @property
    def kinds(self) -> list[str]:
        return [part.kind for part in self.parts.values()]

    def each_input(self) -> dict[str, Inputs]:
        return self.parts

    def of_kinds(self, kinds: Collection[str]) -> Self:
        return replace(self, parts={name: part for name, part in self.parts.items() if part.kind in kinds})

    def giveaways(self, labels: Labels) -> list[Giveaway]:
        return [found for part in self.parts.values() for found in part.giveaways(labels)]

    def category_values(self, column: str) -> np.ndarray | None:
        found = (part.category_values(column) for part in self.parts.values())
        return next((values for values in found if values is not None), None)

    def without_columns(self, columns: Collection[str]) -> Inputs:
        parts = {name: part.without_columns(columns) for name, part in self.parts.items()}
        return self.of({name: part for name, part in parts.items() if part is not None})

    @classmethod
    def default_encoder(cls, options: Collection[str]) -> str:
        return "fusion"

    @classmethod
    def from_values(cls, values: Rows, request: Request) -> Self:
        assert request.schema
        columns = listing(request.schema.columns)
        require(not len(values), f"the model takes several inputs; pass a data frame or dicts with the keys {columns}")
        schemas = request.schema.parts.items()
        return cls({name: modality(part.kind).from_values([], replace(request, schema=part)) for name, part in schemas})

    def schema(self, labels: list[str]) -> Schema:
        schemas = {name: part.schema([]) for name, part in self.parts.items()}
        parts = {name: replace(schema, columns=schema.columns or [name]) for name, schema in schemas.items()}
        return Schema(self.kind, labels, [name for part in parts.values() for name in part.columns], parts=parts)

    def conformed(self, schema: Schema, source: str) -> Self:
        expected = [part.kind for part in schema.parts.values()]
        if self.kinds != expected:
            raise MlxError(f"{source}: holds {listing(self.kinds)}, but the model takes {listing(expected)}")
        pairs = zip(schema.parts, self.parts.values(), strict=True)
        return replace(self, parts={name: part.conformed(schema.parts[name], source) for name, part in pairs})

    def checked(self, options: ReadOptions, is_part: bool = False, in_training: bool = False) -> Self:
        parts = {name: part.checked(options, True, in_training) for name, part in self.parts.items()}
        return replace(self, parts=parts)

    def excerpt(self, row: int) -> str:
        return "\n".join(f"{name}: {text}" for name, part in self.parts.items() if (text := part.excerpt(row)))

    def preview(self, row: int) -> dict[str, str]:
        shown = {name: part.preview(row) for name, part in self.parts.items()}
        lines = [f"{name}: {shortened(preview['text'], 240)}" for name, preview in shown.items() if preview.get("text")]
        return {key: value for preview in shown.values() for key, value in preview.items()} | {"text": "\n".join(lines)}

    def probes(self, row: int) -> Probes | None:
        """Those of each input in turn, beside the others as they are."""
        from scipy.linalg import block_diag

        one = self[row : row + 1]
        found = {name: probes for name, part in one.parts.items() if (probes := part.probes(0)) and probes.parts}
        variants = [
            replace(one, parts=one[np.zeros(len(probes.variants), int)].parts | {name: probes.variants})
            for name, probes in found.items()
        ]
        parts = [{"input": name} | part for name, probes in found.items() for part in probes.parts]
        spreads = [np.eye(len(probes.parts)) if probes.spread is None else probes.spread for probes in found.values()]
        return Probes(parts, reduce(type(self).joined, variants), block_diag(*spreads)) if found else None

    def highlighted(self, row: int, parts: list[Part]) -> list[dict[str, Any]]:
        return [
            {"title": name} | view
            for name, inputs in self.parts.items()
            for view in inputs.highlighted(row, [part for part in parts if part["input"] == name])
        ]

    def column_roles(self, name: str) -> dict[str, list[str]]:
        roles: dict[str, list[str]] = {}
        for part_name, part in self.parts.items():
            for role, columns in part.column_roles(part_name).items():
                roles[role] = roles.get(role, []) + columns
        return roles

    def as_json(self, row: int) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, part in self.parts.items():
            found |= value if isinstance(value := part.as_json(row), dict) else {name: value}
        return found

    @classmethod
    def request_row(cls, schema: Schema) -> RequestRow:
        row: dict[str, Any] = {}
        for name, part in schema.parts.items():
            example = modality(part.kind).request_row(part).example
            row |= example if isinstance(example, dict) else {name: example}
        description = "Objects with a key for each column, images in base64. A missing key or null is a missing input."
        return RequestRow(dict[str, Any], description, row)

    @classmethod
    def from_request(cls, rows: dict[str, Any], request: Request, limits: Limits) -> Self:
        assert request.schema
        whole, parts = request.schema, {}
        for place, row in rows.items():
            keys = Columns(place, list(row))
            if not any(keys.get(name) or keys.get(name.partition("[")[0]) for name in whole.columns):
                raise MlxError(f"{place}: has none of the model's columns, which are {listing(whole.columns)}")
        for name, schema in whole.parts.items():
            reader = modality(schema.kind)
            values = {f"{place}.{name}": reader.part_of_row(row, place, schema, whole) for place, row in rows.items()}
            parts[name] = reader.from_request(values, replace(request, schema=schema, is_part=True), limits)
        return cls(parts)
