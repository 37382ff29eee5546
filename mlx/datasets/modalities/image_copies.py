"""Equal images, found without reading all of a large set."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np

from mlx.base.distributed import distributed_map, usable_cores
from mlx.base.errors import UnreadableInput
from mlx.datasets.checks.copies import codes_of, digest, first_rows
from mlx.datasets.modalities.image_decoding import ImageItem, decode, is_deep, raw_bands
from mlx.datasets.modalities.image_files import Embedded

_MOST_DECODED_BYTES, _MOST_DECODED_IMAGES = 20_000_000, 2_000
_SAMPLED_BYTES = 128
_IMAGES_AT_ONCE = 1024


def content(item: ImageItem | None) -> bytes:
    return b"" if item is None else item.read_bytes() if isinstance(item, Path | Embedded) else item.tobytes()


def equal_images(items: np.ndarray) -> np.ndarray:
    """Return a code for each image, which it shares with those that have the same pixels.

    A small set is decoded whole. In a large one, files are compared only if two short stretches of them agree, which
    finds copies under another name or with other metadata, but not those in another format.
    """
    rows = np.arange(len(items))
    if len(items) <= _MOST_DECODED_IMAGES and sum(map(_size, items)) <= _MOST_DECODED_BYTES:
        return codes_of(_each(_pixel_digest, items))
    alike = first_rows(codes_of(_each(_sample_digest, items)))
    equal = first_rows(_codes_at(rows[np.bincount(alike)[alike] > 1], lambda item: digest(content(item)), items))
    is_first = equal == rows
    differing = rows[is_first & (np.bincount(alike, is_first)[alike] > 1)]
    codes = first_rows(equal, _codes_at(differing, _pixel_digest, items))
    return np.where([item is None for item in items], -1, codes)


def _codes_at(rows: np.ndarray, key: Callable[[ImageItem | None], bytes], items: np.ndarray) -> np.ndarray:
    codes = np.full(len(items), -1)
    codes[rows] = codes_of(_each(key, items[rows]))
    return codes


def _each(key: Callable[[ImageItem | None], bytes], items: np.ndarray) -> list[bytes]:
    """Threads hide the wait for a slow disk, and each takes many files, so that they cost little on a fast one."""
    threads = min(usable_cores(), 16)

    def keys(start: int) -> list[bytes]:
        shares = np.array_split(items[start : start + threads * _IMAGES_AT_ONCE], threads)
        return list(chain(*pool.map(lambda share: list(map(key, share)), shares)))

    with ThreadPoolExecutor(threads) as pool:
        return list(chain(*distributed_map(keys, range(0, len(items), threads * _IMAGES_AT_ONCE))))


def _size(item: ImageItem | None) -> int:
    return item.stat().st_size if isinstance(item, Path) else len(content(item))


def _sample_digest(item: ImageItem | None) -> bytes:
    """Of a file's end and of a stretch in its later half. Both are placed from the end, since metadata comes first."""
    if not isinstance(item, Path):
        whole = content(item)
        return digest(b"".join(whole[start:][:_SAMPLED_BYTES] for start in _sampled_places(len(whole))))
    with item.open("rb", buffering=0) as file:
        places = _sampled_places(file.seek(0, os.SEEK_END))
        return digest(b"".join((file.seek(start), file.read(_SAMPLED_BYTES))[1] for start in places))


def _sampled_places(size: int) -> tuple[int, int]:
    return max(size - _SAMPLED_BYTES, 0), size - (1 << size.bit_length()) // 4


def _pixel_digest(item: ImageItem | None) -> bytes:
    if item is not None:
        with suppress(UnreadableInput):  # It is reported, or skipped, when it is decoded for training.
            pixels = raw_bands(item) if is_deep(item) else np.asarray(decode(item))
            return digest(repr(pixels.shape).encode() + pixels.tobytes())
    return b""
