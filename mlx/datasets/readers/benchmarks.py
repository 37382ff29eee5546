"""Named benchmarks: found under a folder, or downloaded once from a pinned source."""

import logging
import os
import tarfile
from dataclasses import dataclass, field
from pathlib import Path

from mlx.base.errors import MlxError, first_line, listing
from mlx.base.storage import replacing

log = logging.getLogger(__name__)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mlx-multilabel"


@dataclass(frozen=True)
class Benchmark:
    """`files` maps each name to its SHA-256; `renamed` gives the source's name for a file where it differs."""

    name: str
    files: dict[str, str | None]
    url: str | None = None
    renamed: dict[str, str] = field(default_factory=dict)

    def locate(self, root: str | None) -> tuple[Path, dict[str, Path]]:
        """The benchmark's folder and each of its files, which may be gzipped there."""
        base = Path(root).expanduser() if root else cache_folder()
        for folder in (base / self.name, *sorted(base.glob(f"*/{self.name}")), base):
            if len(found := self._present(folder)) == len(self.files):
                return folder, found
        folder = base / self.name
        if archives := [*base.glob(f"{self.name}.tar.gz"), *base.glob(f"*/{self.name}.tar.gz")]:
            folder = _unpacked(archives[0]) / self.name
        elif self.url:
            for name in sorted(self.files.keys() - self._present(folder).keys()):
                self._download(name, folder)
        if len(found := self._present(folder)) < len(self.files):
            raise MlxError(
                f"data={self.name} has no download; data.root= must name a folder with {listing(self.files)}"
            )
        return folder, found

    def _present(self, folder: Path) -> dict[str, Path]:
        return {name: path for name in self.files for end in (".gz", "") if (path := folder / (name + end)).is_file()}

    def _download(self, name: str, folder: Path) -> None:
        from torch.hub import download_url_to_file  # It checks the hash before the file takes its name.

        url = f"{self.url}/{self.renamed.get(name, name)}"
        log.info(f"downloading {url} to {folder}")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            download_url_to_file(url, str(folder / name), hash_prefix=self.files[name])
        except RuntimeError as error:
            raise MlxError(f"{url}: does not match its checksum: {first_line(error)}") from error
        except OSError as error:
            advice = f"or name a folder that has {listing(self.files)} with data.root="
            raise MlxError(f"{url}: cannot be downloaded ({first_line(error)}); try again, {advice}") from error


def _unpacked(archive: Path) -> Path:
    folder = cache_folder() / f"{archive.name}-{archive.stat().st_size}"
    if not folder.exists():
        log.info(f"unpacking {archive} to {folder}")
        try:
            with replacing(folder) as draft, tarfile.open(archive) as contents:
                contents.extractall(draft, filter="data")
        except (tarfile.TarError, EOFError) as error:
            raise MlxError(f"{archive}: cannot be unpacked: {first_line(error)}") from error
    return folder
