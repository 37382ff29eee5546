"""The modality of time series and audio."""

import base64
import io
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from mlx.base.errors import MlxError, listing, require
from mlx.base.storage import existing
from mlx.datasets.limits import Limits
from mlx.datasets.modalities.base import ItemInputs, Part, Probes, RequestRow
from mlx.datasets.modalities.series_files import ARRAY_SUFFIXES, Recording, as_recording, read_array, read_recording
from mlx.datasets.options import ReadOptions, Request, Schema
from mlx.datasets.parsing.files import parse_json
from mlx.datasets.parsing.table import Rows, Table, is_null, objects

_RATE_TOLERANCE = 0.02
_STRETCHES = 24
_PICTURE_SIZE, _CHANNELS_DRAWN = (480, 160), 4


@dataclass(frozen=True)
class Series(ItemInputs):
    """`items` holds an array [channels, steps] for each row, with NaN for a gap, or None where the row has no series.

    Attributes:
        channels: Their names, which are "0", "1" and so on where the data gives none.
        rate: The steps a second, or a unit of the time column, if that is known.
        lines: The schema of a line, if they came from a long table.
    """

    kind = "series"
    data_settings = ("rate", "time", "root")
    default_head = "instance"
    file_suffixes = (".wav",)
    is_file_in_request = True

    channels: tuple[str, ...] = ()
    rate: float | None = None
    lines: Schema | None = None

    @classmethod
    def of(cls, recordings: Sequence[Recording | None], places: Sequence[str], request: Request) -> Self:
        """Hold every series to the model's channels and rate, or else to those of the first one."""
        schema, stated = request.schema, request.options.rate
        require(stated is None or stated > 0, "data.rate must be positive")
        first = next((recording for recording in recordings if recording), None)
        require(schema or first, f"{places[0]}: no row has a series")
        names = schema.channels if schema else first.channels or _numbered(len(first.values))  # type: ignore[union-attr]
        rate = schema.rate if schema else stated or (first and first.rate)
        owner = "the model" if schema else "the first series"
        items = []
        for recording, place in zip(recordings, places, strict=True):
            if recording and (found_rate := recording.rate or stated) and rate:
                is_same = abs(found_rate / rate - 1) <= _RATE_TOLERANCE
                other = "data.rate says" if stated and not schema else f"{owner} has"
                require(is_same, f"{place}: has a sampling rate of {found_rate:g}, but {other} {rate:g}; resample it")
            items.append(recording and _in_order(recording, names, place, owner))
        return cls(objects(items), names, rate)

    def contents(self) -> Iterator[bytes]:
        return (b"" if item is None else np.nan_to_num(item, nan=np.inf).tobytes() for item in self.items)

    @property
    def present(self) -> np.ndarray:
        return np.array([item is not None for item in self.items], bool)

    @property
    def lengths(self) -> np.ndarray:
        """[rows] steps, with 0 for a missing series."""
        return np.array([0 if item is None else item.shape[1] for item in self.items], int)

    @classmethod
    def default_encoder(cls, options: Collection[str]) -> str:
        return "hf_audio" if {"name", "frozen"} & set(options) else "resnet1d"

    @classmethod
    def requested(cls, options: ReadOptions) -> dict[str, ReadOptions]:
        return {cls.kind: options} if array_file(options) else super().requested(options)

    @classmethod
    def claimed_columns(cls, table: Table, request: Request) -> list[str]:
        if array_file(request.options):
            return []
        is_lacking = request.schema and not request.options.series and not table.columns.get(cls.kind)
        require(not is_lacking, f"{table.source}: name its series with data.series=, as a column or as FILE.npy")
        return super().claimed_columns(table, request)

    @classmethod
    def from_table(cls, table: Table, claimed: list[str], free: list[str], request: Request, folder: Path) -> Self:
        if file := array_file(request.options):
            return cls._from_array(Path(file).expanduser(), table, request, folder)
        column = table.frame[claimed[0]] if claimed else pd.Series(None, table.frame.index, object)
        places = [table.place(row, column.name) for row in range(len(column))]
        return cls.of(cls.read_column(table, column, request, folder), places, request)

    @classmethod
    def _from_array(cls, path: Path, table: Table, request: Request, folder: Path) -> Self:
        array = read_array(path := path if path.exists() or not (folder / path).exists() else folder / path)
        rows = table.source_rows or len(table.frame)
        first = f"row {min(rows, len(array)) + 1} is the first without a partner"
        require(len(array) == rows, f"{path}: has {len(array):,} series, but {table.source} has {rows:,} rows; {first}")
        positions = np.arange(rows) if table.positions is None else table.positions
        places = [f"{path}, row {position + 1}" for position in positions]
        return cls.of(list(map(as_recording, (array[position] for position in positions), places)), places, request)

    @classmethod
    def read_column(cls, table: Table, column: pd.Series, request: Request, folder: Path) -> list[Recording | None]:
        found: list[Recording | None] = []
        for row, cell in enumerate(column.tolist()):
            place, file_folder = table.place(row, column.name), folder if table.folders is None else table.folders[row]
            if isinstance(cell, dict) and cell.keys() == {"bytes", "path"}:  # As Hugging Face's `datasets` keeps audio.
                cell = cell["bytes"] or cell["path"]
            if is_null(cell) or (isinstance(cell, str) and not cell.strip()):
                require(request.is_part, f"{place}: has no series")
                found.append(None)
            elif isinstance(cell, str) and cell.lstrip().startswith("["):
                found.append(as_recording(parse_json(cell, Path(place)), place))
            elif isinstance(cell, str | os.PathLike):
                name = os.fspath(cell).strip().replace("\\", "/")
                paths = [base / name for base in [*request.options.roots, file_folder]]
                try:
                    path = existing(next(filter(os.path.exists, paths), paths[0]))
                    found.append(read_recording(path, request.options))
                except MlxError as error:
                    raise MlxError(f"{place}: {error}") from error
            else:
                found.append(as_recording(cell, place))
        return found

    @classmethod
    def from_files(cls, files: Sequence[Path], options: ReadOptions) -> Self:
        return cls.of([read_recording(file, options) for file in files], list(map(str, files)), Request(options))

    @classmethod
    def from_values(cls, values: Rows, request: Request) -> Self:
        def recording(value: object, place: str) -> Recording:
            is_path = isinstance(value, str | Path)
            return read_recording(existing(str(value)), request.options) if is_path else cls.read_value(value, place)

        places = [f"inputs[{row}]" for row in range(len(values))]
        return cls.of(list(map(recording, values, places)), places, request)

    @classmethod
    def read_value(cls, value: object, place: str) -> Recording:
        return as_recording(value, place)

    def schema(self, labels: list[str]) -> Schema:
        return Schema(self.kind, labels, instances=self.lines, channels=self.channels, rate=self.rate)

    def conformed(self, schema: Schema, source: str) -> Self:
        if (self.channels, self.rate) == (schema.channels, schema.rate):
            return self
        recordings = [None if item is None else Recording(item, self.channels, self.rate) for item in self.items]
        return self.of(recordings, [f"{source}, row {row + 1}" for row in range(len(self))], Request(schema=schema))

    def excerpt(self, row: int) -> str:
        if (item := self.items[row]) is None:
            return ""
        start = ", ".join(f"{value:.3g}" for value in item[0, :6])
        return f"{len(item)} x {item.shape[1]:,} steps; channel {self.channels[0]} starts {start}"

    def preview(self, row: int) -> dict[str, str]:
        return {} if self.items[row] is None else {"image": _picture(self.items[row])}

    def stretches(self, edges: np.ndarray) -> list[Part]:
        """Return the parts of a series between each two of these steps."""
        spans = [{"start": start, "end": end} for start, end in pairwise(edges.tolist())]
        if not self.rate:
            return spans
        return [span | {"time": [span["start"] / self.rate, span["end"] / self.rate]} for span in spans]

    def probes(self, row: int) -> Probes | None:
        """Each stretch in turn is flattened to its channel's median."""
        if (item := self.items[row]) is None:
            return None
        edges = np.unique(np.linspace(0, item.shape[1], _STRETCHES + 1).astype(int))
        parts, usual = self.stretches(edges), pd.DataFrame(item.T).median().to_numpy()
        variants = [item.copy() for _ in parts]
        for variant, part in zip(variants, parts, strict=True):
            variant[:, part["start"] : part["end"]] = usual[:, None]
        return Probes(parts, replace(self, items=objects(variants)))

    def highlighted(self, row: int, parts: list[Part]) -> list[dict[str, Any]]:
        steps = self.lengths[row]
        boxes = [part | {"box": [part["start"] / steps, 0, part["end"] / steps, 1]} for part in parts]
        return [self.preview(row) | {"boxes": boxes, "is_wide": True}] if steps else []

    def column_roles(self, name: str) -> dict[str, list[str]]:
        lengths = self.lengths[self.present]
        steps = " to ".join(dict.fromkeys([f"{lengths.min():,}", f"{lengths.max():,}"]))
        rate = f", at a sampling rate of {self.rate:g}" if self.rate else ""
        return {self.kind: [f"{name or 'each'} of {steps} steps{rate}"], "channels": list(self.channels)}

    @classmethod
    def request_row(cls, schema: Schema) -> RequestRow:
        description = "Series, each a list of channels, an object of channels by name, or a WAV file in base64."
        return RequestRow(Any, f"{description} null is a gap.", [[0.0, 0.5, 1.0]] * len(schema.channels))

    @classmethod
    def from_request(cls, rows: dict[str, Any], request: Request, limits: Limits) -> Self:
        def recording(place: str, row: object) -> Recording | None:
            if not isinstance(row, str):
                return None if row is None and request.is_part else as_recording(row, place)
            try:
                content = base64.b64decode("".join(row.split()), validate=True)
            except ValueError:
                raise MlxError(f"{place}: is not base64; send the numbers, since no path or URL is opened") from None
            return as_recording(content, place)

        return cls.of(list(map(recording, rows, rows.values())), list(rows), request)


def array_file(options: ReadOptions) -> str | None:
    """Return `data.series` if it names one array for the whole table, and not a column."""
    return options.series if (options.series or "").lower().endswith(ARRAY_SUFFIXES) else None


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _in_order(recording: Recording, names: tuple[str, ...], place: str, owner: str) -> np.ndarray:
    """Channels go by name where both sides have names, and otherwise by position."""
    values, given = recording.values, recording.channels
    require(len(values) == len(names), f"{place}: has {len(values)} channels, but {owner} has {len(names)}")
    if given in ((), names, _numbered(len(names))) or names == _numbered(len(names)):
        return values
    require(set(given) == set(names), f"{place}: has the channels {listing(given)}, but {owner} has {listing(names)}")
    return values[[given.index(name) for name in names]]


def _picture(values: np.ndarray) -> str:
    """The first channels, one above another, as a data URL."""
    (width, height), shown = _PICTURE_SIZE, values[:_CHANNELS_DRAWN]
    picture, band, content = Image.new("RGB", _PICTURE_SIZE, "white"), height / len(shown), io.BytesIO()
    across = (np.arange(shown.shape[1]) + 0.5) * width / shown.shape[1]
    for number, channel in enumerate(shown):
        if (known := np.flatnonzero(~np.isnan(channel))[:: max(1, len(channel) // (20 * width))]).size:
            heights = (channel[known] - channel[known].min()) / (np.ptp(channel[known]) or 1)
            points = np.column_stack([across[known], band * (number + 0.95 - 0.9 * heights)])
            ImageDraw.Draw(picture).line(points.ravel().tolist(), "#1d2530")
    picture.save(content, "PNG")
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
