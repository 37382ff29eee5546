"""Reading time series from arrays and from files. A series is [channels, steps], with NaN for a missing value."""

import io
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mlx.base import limits
from mlx.base.errors import MlxError, first_line, listing, require
from mlx.base.storage import existing
from mlx.datasets.options import ReadOptions
from mlx.datasets.parsing.files import open_bytes, read_text, uncompressed_name
from mlx.datasets.parsing.table import numbered_names

ARRAY_SUFFIXES = (".npy", ".npz")
AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff")
SUFFIXES = (".npy", *AUDIO_SUFFIXES, ".csv", ".tsv")
_LARGEST_VALUE = 1e30  # Instruments write the largest float for a value that they lack.


class Recording(NamedTuple):
    """One series, with the names of its channels and its steps a second where its file states them."""

    values: np.ndarray
    channels: tuple[str, ...] = ()
    rate: float | None = None
    is_audio: bool = False


def as_recording(value: Any, place: str) -> Recording:
    """Take nested lists or an array, the channels by name in a dict or a data frame, or the bytes of an audio file."""
    if isinstance(value, bytes):
        return _audio(value, place)
    names: tuple[str, ...] = ()
    if isinstance(value, dict | pd.DataFrame):
        names, value = tuple(map(str, value)), [value[name] for name in value]
    try:
        is_nested = getattr(value, "dtype", None) == object  # noqa: E721
        with np.errstate(over="ignore"):
            values = np.atleast_2d(np.asarray(list(value) if is_nested else value, np.float32))
    except (ValueError, TypeError, OverflowError):
        raise MlxError(f"{place}: is not a series, which is a list of equally long channels of numbers") from None
    require(values.ndim == 2, f"{place}: has the shape {values.shape}, but a series is channels x steps")
    require(values.size and not np.isnan(values).all(), f"{place}: is an empty series")
    if (is_huge := np.abs(values) > _LARGEST_VALUE).any():
        channel, step = np.argwhere(is_huge)[0] + 1
        advice = "write NaN for a missing value"
        raise MlxError(f"{place}: step {step} of channel {channel} is infinite or too large; {advice}")
    return Recording(values, names)


def read_recording(path: Path, options: ReadOptions) -> Recording:
    suffix = uncompressed_name(path).suffix.lower()
    require(suffix in SUFFIXES, f"{path}: is not a series; the known files are {listing(SUFFIXES)}")
    if suffix == ".npy":
        return as_recording(np.array(_load(path)), str(path))
    if suffix in AUDIO_SUFFIXES:
        with open_bytes(path) as file:
            return _audio(file.read(), str(path))
    return _table(path, options)


def read_array(path: Path) -> np.ndarray:
    """Return [rows, channels, steps] from an .npy file, or from the one array of an .npz file that can be that."""
    found = _load(existing(path))
    if isinstance(found, dict):
        by_axes = {axes: [name for name, array in found.items() if array.ndim == axes] for axes in (2, 3)}
        fitting = by_axes[3] or by_axes[2]
        shapes = listing(f"{name} {array.shape}" for name, array in found.items())
        require(len(fitting) == 1, f"{path}: must hold just one array of rows x channels x steps, but has {shapes}")
        found = found[fitting[0]]
    is_valid = found.ndim in (2, 3) and found.dtype.kind in "biuf"
    require(is_valid, f"{path}: holds {found.dtype} of shape {found.shape}, not numbers as rows x channels x steps")
    return found if found.ndim == 3 else found[:, None]


def read_clips(path: Path, channels: int) -> np.ndarray:
    """Like `read_array`, but an array of one series with so many channels is one row."""
    found = _load(path)
    is_one = isinstance(found, np.ndarray) and (found.ndim == 1 or (found.ndim == 2 and channels in found.shape))
    return np.asarray(found)[None] if is_one else read_array(path)


def _load(path: Path) -> np.ndarray | dict[str, np.ndarray]:
    try:
        found = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(found, np.ndarray):
            return found
        with found:
            return dict(found)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise MlxError(f"{path}: is not a NumPy file of numbers: {first_line(error)[:120]}") from error


def audio_shape(content: bytes, place: str) -> tuple[int, int, int]:
    """Return the channels, the steps and the rate that an audio file declares, without decoding it."""
    with _opened_audio(content, place) as file:
        return file.channels, file.frames, file.samplerate


@contextmanager
def _opened_audio(content: bytes, place: str) -> Iterator[Any]:
    import soundfile

    try:
        with soundfile.SoundFile(io.BytesIO(content)) as file:
            yield file
    except soundfile.LibsndfileError as error:
        raise MlxError(f"{place}: is not a whole WAV, FLAC, OGG or MP3 file: {error.error_string}") from error


def _audio(content: bytes, place: str) -> Recording:
    with _opened_audio(content, place) as file:
        # libsndfile reads what is left of a cut file, and says so only in its log. A stream's size is 0xFFFFFFFF.
        is_cut = re.search(r"(?m)^data : (?!4294967295)\d+ \(should be", file.extra_info)
        require(not is_cut, f"{place}: is not a whole WAV file: its end is missing")
        size, most = file.frames * file.channels, limits.SERIES_VALUES
        require(size <= most, f"{place}: declares {size:,} samples, past the limit of {most:,}; it may be cut short")
        samples = file.read(dtype="float32", always_2d=True)
        return as_recording(samples.T, place)._replace(rate=float(file.samplerate), is_audio=True)


def _table(path: Path, options: ReadOptions) -> Recording:
    """A column for each channel under a header, and a line for each step. `data.time` may name a column of times."""
    try:
        text = read_text(path, options.encoding).rstrip(",; \t\r\n")
        separator = max(",;\t", key=text.partition("\n")[0].count)
        # A blank line within the file is a step whose values are all missing.
        blanks: dict[str, Any] = {"skip_blank_lines": False, "skipinitialspace": True}
        frame = pd.read_csv(io.StringIO(text), sep=separator, dtype=str, index_col=False, **blanks)
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise MlxError(f"{path}: is not a table of steps: {first_line(error)}") from error
    frame = frame.loc[:, ~frame.columns.str.startswith("Unnamed: ") | frame.notna().any()]  # After a last separator.
    frame.columns = frame.columns.str.strip()
    are_words = pd.to_numeric(frame.columns, errors="coerce").isna().any()
    has_header = are_words or list(frame) == numbered_names(0, frame.shape[1])
    require(has_header, f"{path}, line 1: holds numbers, but must name the channels")
    require(not options.time or options.time in frame, f"{path}: has no column {options.time!r} (data.time)")
    times = frame.pop(options.time) if options.time else None
    numbers = frame.apply(pd.to_numeric, errors="coerce")
    for line, column in np.argwhere((numbers.isna() & frame.notna()).to_numpy())[:1]:
        cell = frame.iloc[line, column][:80]
        advice = "write a point for decimals, and name any times with data.time="
        raise MlxError(f"{path}, line {line + 2}, column {frame.columns[column]!r}: {cell!r} is not a number; {advice}")
    found = as_recording(numbers, str(path))
    if times is None:
        return found
    seconds = as_times(times, lambda line: f"{path}, line {line + 2}, column {options.time!r}")
    rate = usual_rate([seconds])
    return Recording(on_grid(found.values, seconds, rate or 1.0, str(path)), found.channels, rate)


def as_times(cells: pd.Series, place: Callable[[int], str]) -> np.ndarray:
    """Return numbers as they are, and ISO dates as seconds. `place` names the cell at a position."""
    times = pd.to_numeric(cells, errors="coerce") if cells.dtype.kind != "M" else pd.Series(np.nan, cells.index)
    if times.isna().all():
        dates = pd.to_datetime(cells, errors="coerce", format="ISO8601", utc=True)
        times = (dates - dates.min()).dt.total_seconds()
    for position in np.flatnonzero(~np.isfinite(times.to_numpy(float)))[:1]:
        cell = str(cells.iloc[position])[:80]
        raise MlxError(f"{place(position)}: {cell!r} is not a time; write numbers, or dates as 2024-01-31 13:45:00")
    return times.to_numpy(float)


def usual_rate(times: list[np.ndarray]) -> float | None:
    """Return the steps a unit of time, by the median gap within the series, or None if none has two steps."""
    gaps = np.concatenate([np.diff(np.unique(series)) for series in times])
    return float(f"{1 / np.quantile(gaps, 0.5, method='lower'):.6g}") if len(gaps) else None


def own_rate(times: np.ndarray) -> float | None:
    """Return the rate of a series whose lines are evenly spaced, and None for an irregular or a very short one."""
    gaps, rate = np.diff(np.unique(times)), usual_rate([times])
    return rate if rate and len(gaps) > 2 and np.mean(np.abs(gaps * rate - 1) < 0.01) >= 0.9 else None


def on_grid(values: np.ndarray, times: np.ndarray, rate: float, place: str) -> np.ndarray:
    """Put [channels, lines] at the nearest steps. A step without a line is missing, and one with several their mean."""
    require(len(np.unique(times)) == len(times), f"{place}: has two lines for the same time")
    steps = np.round((times - times.min()) * rate).astype(np.int64)
    most = 100 * len(times) + 10_000
    require(steps.max() < most, f"{place}: its times span {steps.max():,} steps, for {len(times):,} lines; check them")
    means = pd.DataFrame(values.T).groupby(steps).mean().reindex(range(steps.max() + 1))
    return means.to_numpy(np.float32).T
