"""A model's folder as the bytes of a zip file, which is what a pickle holds of it."""

import io
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def packed(save: Callable[[Path], None]) -> bytes:
    """Return the archive of the folder that `save` writes."""
    with tempfile.TemporaryDirectory() as scratch:
        save(folder := Path(scratch, "model"))
        return Path(shutil.make_archive(str(folder), "zip", folder)).read_bytes()


@contextmanager
def unpacked(archive: bytes) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
        yield Path(folder)
