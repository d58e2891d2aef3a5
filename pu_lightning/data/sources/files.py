"""Lists the files below a folder or within an archive, and reads them."""

import itertools
import os
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image
from xxhash import xxh3_64_intdigest

from pu_lightning.data.cache import Cache
from pu_lightning.data.images import NO_STAMP
from pu_lightning.data.keys import file_stamp
from pu_lightning.data.sources.archives import ARCHIVE_ERRORS, Archive, archive_stem, open_archives
from pu_lightning.data.splits import split_among_words, split_named
from pu_lightning.errors import UserError, some_of
from pu_lightning.model.pictures import RawImage
from pu_lightning.storage import RUN_MARKER

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".tif", ".tiff", ".jp2", ".j2k", ".jpx", ".ppm", ".pgm", ".pbm", ".pnm", ".tga"),
)
_CLUTTER = (".", "__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN", "System Volume", "Thumbs.db", "desktop.ini")
_NUMBERED = re.compile(r"(shard|part|batch|chunk|data|images?|[-_.]|^)[-_.]?\d+$", re.IGNORECASE)


@dataclass
class Folder:
    """A tree of folders, into which archives are merged. Files are given by their ids: paths from the source's root."""

    files: list[str] = field(default_factory=list)  # The images.
    others: list[str] = field(default_factory=list)
    children: dict[str, "Folder"] = field(default_factory=dict)

    def below(self, names: Iterable[str]) -> "Folder":
        folder = self
        for name in names:
            folder = folder.children.get(name) or folder.children.setdefault(name, Folder())
        return folder

    def walk(self) -> list["Folder"]:
        return [self, *(folder for child in self.children.values() for folder in child.walk())]

    def all_files(self) -> list[str]:
        return [file for folder in self.walk() for file in folder.files]

    def has_images(self) -> bool:
        return bool(self.files) or self.has_subfolders()

    def has_subfolders(self) -> bool:
        return any(child.has_images() for child in self.children.values())


@dataclass(frozen=True, eq=False)
class _Members:
    """Of one archive. A dict of ten million would take gigabytes, so they are found by bisection."""

    archive: Archive
    ids: list[str]  # Sorted.
    places: np.ndarray  # In the archive.

    def read(self, files: list[str]) -> list[RawImage]:
        try:
            return [*self.archive.read(self.places[[bisect_left(self.ids, file) for file in files]].tolist())]
        except ARCHIVE_ERRORS:
            if len(files) > 1:
                return [raw for file in files for raw in self.read([file])]
            return [f"{self.archive.path}/{files[0]}"]  # Reported with the other unreadable images.


class Listing:
    def __init__(self, path: Path, cache: Cache | None = None, every_archive: bool = False) -> None:
        """An archive beside class folders may well be their backup, so it is opened only for `every_archive`."""
        self.path, self.top, self.cache, self.every_archive = path, Folder(), cache, every_archive
        self.root = (path if path.is_dir() else path.parent).resolve()
        self._members: dict[str, _Members] = {}  # By what their ids start with.
        if path.is_dir():
            self._scan(self.top, path, "", ())
        else:
            self._add_archive(self.top, *next(open_archives([path], cache)), prefix="", named_folder=None)

    def members_around(self, file: str) -> _Members | None:
        """Those of the archive that a file is in."""
        end = 0
        while file[:end] not in self._members:
            if not (self._members and (end := file.find("/", end) + 1)):
                return None
        return self._members[file[:end]]

    def read(self, files: Iterable[str]) -> list[RawImage]:
        """For each a path, or the content of an archive's member."""
        raws: list[RawImage] = []
        for members, group in itertools.groupby(files, self.members_around):
            own = list(group)
            raws += members.read(own) if members else [f"{self.root}/{file}" for file in own]
        return raws

    def content(self, file: str) -> bytes:
        (raw,) = self.read([file])
        return raw if isinstance(raw, bytes) else Path(str(raw)).read_bytes()

    def describe_ignored(self, used: Iterable[str] = ()) -> list[str]:
        unused = {file for folder in self.top.walk() for file in folder.others}
        unused.difference_update(used)
        ignored = sorted(unused)
        endings = Counter(os.path.splitext(file)[1].lower() or "no ending" for file in ignored)  # noqa: PTH122 (faster)
        kinds = ignored if len(ignored) <= 5 else [f"{count:,} × {ending}" for ending, count in endings.most_common()]
        return [f"Ignored {len(ignored):,} other file{'s' * (len(ignored) > 1)}: {some_of(kinds)}"] if ignored else []

    def _scan(self, folder: Folder, path: Path, prefix: str, ancestors: tuple[Path, ...]) -> None:
        ancestors = (*ancestors, path.resolve())  # Links may lead in a circle.
        for entry in _entries(path):
            name = entry.name
            # A broken link counts as a file, to be reported as unreadable.
            if entry.is_file(follow_symlinks=False) or not (path / name).is_dir():
                is_image = name.lower().endswith(IMAGE_SUFFIXES) or ("." not in name and _opens(path / name))
                (folder.files if is_image else folder.others).append(prefix + name)
            elif (path / name).resolve() not in ancestors and not _holds_runs(path / name):
                self._scan(folder.below([name]), path / name, f"{prefix}{name}/", ancestors)
        may_hold_classes = not prefix or split_named(path.name) not in (None, "unlabeled")
        is_beside_classes = may_hold_classes and folder.has_subfolders() and not self.every_archive
        stems = {
            file: stem
            for file in folder.others
            if (stem := archive_stem(file.rpartition("/")[2]))
            if stem not in folder.children and (split_among_words(stem) or not is_beside_classes)  # Or it is unpacked.
        }
        folder.others[:] = [file for file in folder.others if file not in stems]
        opened = open_archives([self.root / file for file in stems], self.cache)
        for (file, stem), (archive, names) in zip(stems.items(), opened, strict=True):
            if stem in folder.children:  # An earlier archive holds the same.
                folder.others.append(file)
            else:
                self._add_archive(folder, archive, names, f"{file}/", stem)

    def _add_archive(
        self, folder: Folder, archive: Archive, names: list[str], prefix: str, named_folder: str | None
    ) -> None:
        """Its folders join those around it. `test.zip` is a split and `cat.zip` a class, but `shard-01.tar` neither."""
        in_order = sorted(range(len(names)), key=names.__getitem__)
        paths = {place: names[place].replace("\\", "/").strip("/").split("/") for place in in_order}
        paths = {place: parts for place, parts in paths.items() if not any(part.startswith(_CLUTTER) for part in parts)}
        tops = {parts[0] for parts in paths.values() if len(parts) > 1}
        split = named_folder and split_among_words(named_folder)
        if split and not any(map(split_named, tops)):
            folder = folder.below([split])
        elif named_folder and not tops and not _NUMBERED.search(named_folder):
            folder = folder.below([named_folder])
        places = {}
        for place, parts in paths.items():
            places[file := prefix + "/".join(parts)] = place
            parent = folder.below(parts[:-1])
            (parent.files if parts[-1].lower().endswith(IMAGE_SUFFIXES) else parent.others).append(file)
        ids = sorted(places)
        self._members[prefix] = _Members(archive, ids, np.fromiter(map(places.get, ids), np.int32, len(ids)))


class FileImages:
    grey = False

    def __init__(self, listing: Listing, files: list[str]) -> None:
        self.listing, self.files = listing, files

    def __len__(self) -> int:
        return len(self.files)

    def ids(self, rows: Iterable[int]) -> list[str]:
        return [self.files[row] for row in rows]

    def read(self, rows: Sequence[int]) -> Sequence[RawImage]:
        return self.listing.read(self.ids(rows))

    def stamps(self, rows: np.ndarray) -> np.ndarray:
        stamps: list[int] = []
        for members, files in itertools.groupby(self.ids(rows.tolist()), self.listing.members_around):
            if members is None:
                stamps += (file_stamp(f"{self.listing.root}/{file}") for file in files)
            else:
                whole = file_stamp(str(members.archive.path))
                stamps += (
                    NO_STAMP if whole == NO_STAMP else xxh3_64_intdigest(os.fsencode(file), whole) for file in files
                )
        return np.array(stamps, np.uint64)


def _entries(path: Path) -> list[os.DirEntry[str]]:
    try:
        entries = [entry for entry in os.scandir(path) if not entry.name.startswith(_CLUTTER)]
    except OSError as error:
        raise UserError(f"Cannot open {path}: {error.strerror}. Fix its permissions, or move it away.") from error
    return sorted(entries, key=lambda entry: entry.name)


def _opens(path: Path) -> bool:
    with suppress(Exception):
        return path.is_file() and Image.open(path).close() is None  # type: ignore[func-returns-value]
    return False


def _holds_runs(path: Path) -> bool:
    """Whether this is a run directory or a folder of them, and so not part of anyone's images."""
    with suppress(OSError), os.scandir(path) as entries:
        first = next(entries, None)
        return (path / RUN_MARKER).exists() or (first is not None and Path(first.path, RUN_MARKER).exists())
    return False
