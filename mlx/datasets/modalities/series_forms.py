"""Bringing recordings to one form: channels first, the same channels, and the same rate."""

import logging
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from mlx.base.errors import MlxError, listing, require
from mlx.datasets.modalities.series_files import Recording
from mlx.datasets.options import Request

log = logging.getLogger(__name__)

_RATE_TOLERANCE = 0.02
_MOST_RESAMPLING = 30  # From 8 kHz to 192 kHz is less. From minutes to seconds, which is a mistake, is more.
_MOST_CHANNELS_OF_A_SENSOR = 16


def numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def in_one_form(
    recordings: dict[int, Recording], places: Sequence[str], request: Request
) -> tuple[dict[int, np.ndarray], tuple[str, ...], float | None]:
    """Return each row's [channels, steps], the channels' names and the rate: a model's, or else the commonest ones."""
    schema, stated = request.schema, request.options.rate
    require(stated is None or stated > 0, "data.rate must be positive")
    recordings = _with_channels_first(recordings, places, request)
    if schema:
        names, rate, owner = schema.channels, schema.rate, "the model"
    else:
        first, rates = next(iter(recordings.values())), Counter(each.rate for each in recordings.values() if each.rate)
        is_mixed = (
            all(each.is_audio for each in recordings.values())
            and len({len(each.values) for each in recordings.values()}) > 1
        )
        names, owner = numbered(1) if is_mixed else first.channels or numbered(len(first.values)), "the first series"
        rate = stated or max(rates, key=rates.__getitem__, default=None)
    items, changed = {}, {}
    for row, recording in recordings.items():
        values, own_rate = _in_order(recording, names, places[row], owner), recording.rate or stated
        if len(values) != len(recording.values):
            changed[row] = f"has {len(recording.values)} channels, and is mixed to {len(values)}"
        if own_rate and rate and abs(own_rate / rate - 1) > _RATE_TOLERANCE:
            problem = f"has a sampling rate of {own_rate:g}, too far from {rate:g} to resample; check its unit of time"
            require(1 / _MOST_RESAMPLING <= own_rate / rate <= _MOST_RESAMPLING, f"{places[row]}: {problem}")
            values = _resampled(values, rate / own_rate)
            changed[row] = f"has a sampling rate of {own_rate:g}, and is resampled to {rate:g}"
        items[row] = values
    for row, change in list(changed.items())[:1]:
        log.info(f"{places[row]}: {change}; series that were resampled or mixed: {len(changed):,}")
    return items, names, rate


def _with_channels_first(
    recordings: dict[int, Recording], places: Sequence[str], request: Request
) -> dict[int, Recording]:
    """A bare array may have its steps first. The channels are the axis that fits the model, or that all rows share."""
    bare = {row: each.values.shape for row, each in recordings.items() if not (each.channels or each.is_audio)}
    is_last = request.options.channels_last
    if request.schema:
        count = len(request.schema.channels)
        turned = [
            row for row, (first, last) in bare.items() if last == count and (first != count or (is_last and count > 1))
        ]
    else:
        firsts, lasts = ({shape[axis] for shape in bare.values()} for axis in (0, 1))
        if is_last is None and len(lasts) == 1 and max(firsts) > (last := min(lasts)) and request.options.screens_data:
            place, shape = places[min(bare)], f"{bare[min(bare)][0]:,} by {last:,}"
            is_last = (len(firsts) > 1 and min(firsts) > last) or 4 * last <= min(
                min(firsts), 4 * _MOST_CHANNELS_OF_A_SENSOR
            )
            advice = "say data.channels_last=true if it is steps by channels, and otherwise data.channels_last=false"
            require(is_last, f"{place}: is {shape}, which would be more channels than steps; {advice}")
            log.info(f"{place}: is {shape}, read as steps by channels; data.channels_last=false reads it the other way")
        turned = list(bare) if is_last else []
    return recordings | {row: recordings[row]._replace(values=recordings[row].values.T.copy()) for row in turned}


def _in_order(recording: Recording, names: tuple[str, ...], place: str, owner: str) -> np.ndarray:
    """Channels go by name where both sides have names, and otherwise by position. Audio is mixed down, or doubled."""
    values, given = recording.values, recording.channels
    if recording.is_audio and len(values) != len(names) and (len(names) == 1 or (len(values), len(names)) == (1, 2)):
        return np.repeat(values.mean(axis=0, keepdims=True), len(names), axis=0)
    if len(values) != len(names):
        raise MlxError(f"{place}: has {len(values)} channels, but {owner} has {len(names)}")
    if given in ((), names, numbered(len(names))) or names == numbered(len(names)):
        return values
    require(set(given) == set(names), f"{place}: has the channels {listing(given)}, but {owner} has {listing(names)}")
    return values[[given.index(name) for name in names]]


def _resampled(values: np.ndarray, ratio: float) -> np.ndarray:
    """Through a filter against aliasing. A gap is bridged for that, and is a gap again afterward."""
    from scipy.signal import resample_poly

    fraction, is_gap, steps = Fraction(ratio).limit_denominator(1000), np.isnan(values), np.arange(values.shape[1])
    values = values.copy()
    for channel, gaps in zip(values, is_gap, strict=True):
        channel[gaps] = 0 if gaps.all() else np.interp(steps[gaps], steps[~gaps], channel[~gaps])
    level = values.mean(axis=1, keepdims=True)  # The filter would turn a sensor's offset into a ripple.
    found = resample_poly(values - level, fraction.numerator, fraction.denominator, axis=1, padtype="edge") + level
    if is_gap.any():
        found[is_gap[:, np.minimum(np.round(np.arange(found.shape[1]) / ratio).astype(int), steps[-1])]] = np.nan
    return found.astype(np.float32)
