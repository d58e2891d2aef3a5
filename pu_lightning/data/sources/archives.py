"""Files within zip and tar archives, read in place."""

import os
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import IO, Protocol

import numpy as np

from pu_lightning.data.cache import Cache
from pu_lightning.data.images import NO_STAMP
from pu_lightning.data.keys import file_stamp
from pu_lightning.data.parallel import on_all_cores
from pu_lightning.data.parts import Arrays, from_bytes, remembered
from pu_lightning.errors import UserError, one_line

_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
ARCHIVE_SUFFIXES = (".zip", *_TAR_SUFFIXES)
_MAX_MEMBER_BYTES = 2**31  # A small archive can claim to hold anything.
_FEWEST_TO_INDEX = 4  # Fewer tar files are listed sooner than workers start.
ARCHIVE_ERRORS = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error)


class Archive(Protocol):
    path: Path

    def read(self, members: Sequence[int]) -> list[bytes]:
        """Takes places in the list of its names."""


def archive_stem(name: str) -> str | None:
    """The name without its ending, if that is an archive's."""
    return next((name[: -len(suffix)] for suffix in ARCHIVE_SUFFIXES if name.lower().endswith(suffix)), None)


def open_archives(paths: list[Path], cache: Cache | None) -> Iterator[tuple[Archive, list[str]]]:
    """Each with the names of its files. A tar file has no index, so the ranks make those, and the cache keeps them."""
    tars = [path for path in paths if path.suffix.lower() != ".zip"]
    workers = cache.workers if cache and len(tars) >= _FEWEST_TO_INDEX else 0
    indices = dict(zip(tars, on_all_cores(partial(_kept_index, cache), tars, workers, "Listing", "files"), strict=True))
    for path in paths:
        with _explaining_failure(path):
            archive, names, sizes = _open_tar(path, indices.pop(path)) if path in indices else _open_zip(path)
        if len(sizes) and max(sizes) > _MAX_MEMBER_BYTES:
            raise UserError(f"{path} holds a file over the limit of 2 GB. Unpack it.")
        yield archive, names


@contextmanager
def _explaining_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except ARCHIVE_ERRORS as error:
        raise UserError(f"Cannot open {path} ({one_line(error)}). Copy it again, or remove it.") from error


def _open_zip(path: Path) -> tuple[Archive, list[str], list[int]]:
    with zipfile.ZipFile(path) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist() if not member.is_dir()}
    return _Zip(path, list(sizes)), list(sizes), list(sizes.values())


class _Zip:
    def __init__(self, path: Path, names: list[str]) -> None:
        self.path, self.names = path, names
        self._open: dict[int, zipfile.ZipFile] = {}

    def read(self, members: Sequence[int]) -> list[bytes]:
        if os.getpid() not in self._open:  # Forked workers would fight over one position in the file.
            self._open[os.getpid()] = zipfile.ZipFile(self.path)
        return [self._open[os.getpid()].read(self.names[member]) for member in members]


def _open_tar(path: Path, index: Arrays) -> tuple[Archive, list[str], list[int]]:
    names = os.fsdecode(index["names"].tobytes()).split("\0")[:-1]
    return _Tar(path, index["extents"]), names, index["extents"][:, 1].tolist()


class _Tar:
    def __init__(self, path: Path, extents: np.ndarray) -> None:
        """`extents` has the offset and the size of each member."""
        self.path, self.extents = path, extents
        self._unpacked: IO[bytes] | None = None
        if not path.name.lower().endswith(".tar"):  # Compression allows no jumping about.
            self._unpacked = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this does)
            with tarfile.open(path) as archive:
                assert archive.fileobj is not None
                archive.fileobj.seek(0)
                shutil.copyfileobj(archive.fileobj, self._unpacked)  # type: ignore[arg-type, type-var]
            self._unpacked.flush()

    def read(self, members: Sequence[int]) -> list[bytes]:
        with nullcontext(self._unpacked) if self._unpacked else self.path.open("rb", buffering=0) as file:
            return [os.pread(file.fileno(), size, offset) for offset, size in self.extents[list(members)].tolist()]


def _kept_index(cache: Cache | None, path: Path) -> Arrays:
    stamp = file_stamp(str(path))
    if not cache or stamp == NO_STAMP:
        return _index(path)
    kept = cache.private_folder("listings") / f"{stamp:016x}.npz"
    with suppress(OSError):
        os.utime(kept)  # So that pruning by age spares what is in use.
    return remembered(kept, partial(_index, path), contested=True)


def _index(path: Path) -> Arrays:
    with _explaining_failure(path), tarfile.open(path) as archive:
        members = list(archive)
    files = {member.name: member for member in members if member.isfile()}
    files |= {link.name: files[link.linkname] for link in members if link.islnk() and link.linkname in files}
    extents = {name.removeprefix("./"): (member.offset_data, member.size) for name, member in files.items()}
    names = os.fsencode("".join(f"{name}\0" for name in extents))
    return {"names": from_bytes(names), "extents": np.array(list(extents.values()), np.int64).reshape(-1, 2)}
