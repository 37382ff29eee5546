"""The modality of time series and audio."""

import base64
import io
import os
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from mlx.base.errors import MlxError, listing, require
from mlx.base.limits import Limits
from mlx.base.storage import existing
from mlx.datasets.modalities.base import ItemInputs, Part, Probes, RequestRow
from mlx.datasets.modalities.series_files import (
    ARRAY_SUFFIXES,
    AUDIO_SUFFIXES,
    Recording,
    as_recording,
    audio_shape,
    read_array,
    read_recording,
)
from mlx.datasets.modalities.series_forms import in_one_form
from mlx.datasets.modalities.traits import Traits
from mlx.datasets.options import ReadOptions, Request, Schema
from mlx.datasets.parsing.files import parse_json
from mlx.datasets.parsing.table import Rows, Table, is_null, objects

LEAST_AUDIO_RATE = 4000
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
    data_settings = ("rate", "time", "root", "channels_last")
    default_head = "instance"
    file_suffixes = AUDIO_SUFFIXES
    is_file_in_request = True

    channels: tuple[str, ...] = ()
    rate: float | None = None
    lines: Schema | None = None

    @classmethod
    def of(cls, recordings: Sequence[Recording | None], places: Sequence[str], request: Request) -> Self:
        """Bring every series to the model's channels and rate, or else to the commonest ones."""
        given = {row: recording for row, recording in enumerate(recordings) if recording}
        require(request.schema or given, f"{listing(places[:1])}: no row has a series")
        items, names, rate = in_one_form(given, places, request)
        return cls(objects(map(items.get, range(len(recordings)))), names, rate)

    def contents(self) -> Iterator[bytes]:
        return (b"" if item is None else np.nan_to_num(item, nan=np.inf).tobytes() for item in self.items)

    @property
    def present(self) -> np.ndarray:
        return np.array([item is not None for item in self.items], bool)

    @property
    def lengths(self) -> np.ndarray:
        """[rows] steps, with 0 for a missing series."""
        return np.array([0 if item is None else item.shape[1] for item in self.items], int)

    def traits(self, name: str | None = None) -> Traits:
        name, figures = name or self.kind, np.full((2, len(self.channels), len(self)), np.nan, np.float32)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A channel may be all gaps.
            for row in np.flatnonzero(self.present):
                figures[:, :, row] = np.nanmean(self.items[row], axis=1), np.nanstd(self.items[row], axis=1)
        numbers = {
            f"{figure} of {name}, channel {channel}": values
            for figure, by_channel in zip(("mean", "spread"), figures, strict=True)
            for channel, values in zip(self.channels, by_channel, strict=True)
        }
        return Traits(numbers=numbers | {f"length of {name}": np.where(self.present, self.lengths, np.nan)})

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
    def from_values(cls, values: Rows, request: Request) -> Self:
        def recording(value: object, place: str) -> Recording:
            is_path = isinstance(value, str | Path)
            return read_recording(existing(str(value)), request.options) if is_path else cls.read_value(value, place)

        places = [str(value) if isinstance(value, Path) else f"inputs[{row}]" for row, value in enumerate(values)]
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
        description = "Series, each a list of channels, an object of channels by name, or an audio file in base64."
        return RequestRow(Any, f"{description} null is a gap.", [[0.0, 0.5, 1.0]] * len(schema.channels))

    @classmethod
    def from_request(cls, rows: dict[str, Any], request: Request, limits: Limits) -> Self:
        assert request.schema
        recordings: list[Recording | None] = []
        values, rate, channels = 0.0, request.schema.rate, len(request.schema.channels)
        for place, row in rows.items():
            content = _decoded(row, place) if isinstance(row, str) else row
            if isinstance(content, bytes):  # A small file can declare hours of silence, so it is measured first.
                own_channels, steps, own_rate = audio_shape(content, place)
                at_model_rate = steps * (rate or own_rate) / own_rate
                values += max(own_channels * steps, channels * at_model_rate)
                limits.check_series(place, at_model_rate, values, (rate or 0) >= LEAST_AUDIO_RATE)
            recordings.append(found := None if content is None and request.is_part else as_recording(content, place))
            if found and not found.is_audio:
                values += found.values.size
                limits.check_series(place, found.values.size / channels, values, (rate or 0) >= LEAST_AUDIO_RATE)
        return cls.of(recordings, list(rows), request)


def _decoded(text: str, place: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise MlxError(f"{place}: is not base64; send the numbers, since no path or URL is opened") from None


def array_file(options: ReadOptions) -> str | None:
    """Return `data.series` if it names one array for the whole table, and not a column."""
    return options.series if (options.series or "").lower().endswith(ARRAY_SUFFIXES) else None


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
