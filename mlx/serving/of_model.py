"""Serving a saved model."""

from functools import reduce
from itertools import islice
from typing import Any

from mlx.base.limits import Limits
from mlx.datasets import Inputs
from mlx.datasets.labels.given import as_given
from mlx.datasets.modalities import modality
from mlx.datasets.options import Request
from mlx.model import Model
from mlx.serving.served import Line, Part, Served


class ServedModel(Served):
    def __init__(self, model: Model) -> None:
        self.model, self.id, self.labels, schema = model, model.id, model.labels, model.schema
        self.kind, self.columns, self.reader = schema.kind, len(schema.columns), modality(schema.kind)
        self.row, self.takes_files = self.reader.request_row(schema), self.reader.is_file_in_request
        self.has_series = any(part.channels for part in [schema, *schema.parts.values()])

    def read(self, rows: dict[str, Any], limits: Limits) -> Inputs:
        return self.reader.from_request(rows, Request(self.model.reading, "input", self.model.schema), limits)

    def read_given(self, given: list[Any]) -> list[Any]:
        as_given(given, self.model.label_space, len(given))
        return given

    def answer(self, parts: list[Part]) -> list[list[Line]]:
        inputs = reduce(lambda first, second: first.joined(second), (part.rows for part in parts))
        tops = {part.top for part in parts}
        given = [entry for part in parts for entry in part.given]
        lines = list(self.model.lines(inputs, parts[0].top if len(tops) == 1 else None, given))
        for row, warning in self.model.encoder.unseen_values(inputs):
            lines[row].setdefault("warnings", []).append(warning)
        remaining = iter(lines)
        return [
            [_cut(line, part.top) if len(tops) > 1 else line for line in islice(remaining, len(part.rows))]
            for part in parts
        ]


def _cut(line: Line, top: int | None) -> Line:
    if top is None:
        return line
    return line | {"scores": dict(sorted(line["scores"].items(), key=lambda pair: -pair[1])[:top])}
