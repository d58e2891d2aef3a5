"""Image folders: a folder per class, the pile in `unlabeled/`, and optionally `train/`, `val/` and `test/` on top."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from stat import S_ISDIR
from typing import Self

import numpy as np

from pu_lightning.data.splits import PILE, TRAIN, Split, split_named
from pu_lightning.errors import require, some_of
from pu_lightning.preprocessing import RawImage
from pu_lightning.run_directory import RunDirectory
from pu_lightning.storage import digest

# Pillow cannot read HEIC, but those photos must be reported rather than vanish.
IMAGE_SUFFIXES = tuple(".jpg .jpeg .jfif .png .bmp .gif .tif .tiff .webp .avif .ppm .pgm .heic .heif".split())  # noqa: SIM905


@dataclass
class Folder:
    """The image files in a directory tree, with paths relative to its root."""

    prefix: str
    files: list[str] = field(default_factory=list)
    stamp: str = ""  # Changes with any file's size or time.
    children: dict[str, "Folder"] = field(default_factory=dict)

    @classmethod
    def scan(cls, path: Path, prefix: str = "", ancestors: tuple[Path, ...] = ()) -> Self:
        folder, stats = cls(prefix), []
        ancestors = (*ancestors, path.resolve())
        for name in sorted(os.listdir(path)):  # noqa: PTH208 (strings are several times faster)
            if name.startswith((".", "__MACOSX", "@eaDir")):
                continue
            if name.lower().endswith(IMAGE_SUFFIXES) and (stat := _file_stat(f"{path}/{name}")):
                folder.files.append(prefix + name)
                stats.append(stat)
            elif _is_worth_entering(path / name, ancestors):
                folder.children[name] = cls.scan(path / name, f"{prefix}{name}/", ancestors)
        folder.stamp = digest(np.array(stats, dtype=np.int64))
        return folder

    def walk(self) -> list["Folder"]:
        return [self, *(folder for child in self.children.values() for folder in child.walk())]

    def has_images(self) -> bool:
        return any(folder.files for folder in self.walk())

    def has_split_folders(self) -> bool:
        return any(split_named(name) == TRAIN for name in self.children)

    def has_subfolders(self) -> bool:
        return any(child.has_images() for child in self.children.values())


def _is_worth_entering(path: Path, ancestors: tuple[Path, ...]) -> bool:
    """Links are followed, unless they lead in a circle."""
    return path.is_dir() and path.resolve() not in ancestors and not RunDirectory(path).holds_runs()


def _file_stat(path: str) -> tuple[int, int] | None:
    """None for a directory. A broken link counts as a file, to be reported as unreadable."""
    try:
        stat = os.stat(path)  # noqa: PTH116
    except OSError:
        return 0, 0
    return None if S_ISDIR(stat.st_mode) else (stat.st_size, stat.st_mtime_ns)


class FileImages:
    grey = False

    def __init__(self, root: Path, folders: list[Folder]) -> None:
        self.root = root.resolve()
        self.files = [file for folder in folders for file in folder.files]
        self.fingerprint = digest(str(self.root), "\0".join(self.files), *(folder.stamp for folder in folders))

    def __len__(self) -> int:
        return len(self.files)

    def ids(self, rows: Iterable[int]) -> list[str]:
        return [self.files[row] for row in rows]

    def read(self, rows: Sequence[int]) -> Sequence[RawImage]:
        return [f"{self.root}/{self.files[row]}" for row in rows]


def read_folder(root: Path, top: Folder) -> dict[str, Split]:
    return {split: _read_split(root, parents) for split, parents in _find_splits(root, top).items()}


def _find_splits(root: Path, top: Folder) -> dict[str, list[Folder]]:
    """The parents of each split's class folders. A `train/` with only images in it is a class, as of vehicles."""
    named = {name: split for name in top.children if (split := split_named(name)) and split != PILE}
    others = [name for name, child in top.children.items() if not split_named(name) and child.has_images()]
    has_train = any(split == TRAIN and top.children[name].has_subfolders() for name, split in named.items())
    require(
        not (has_train and others),
        f"{root} has {some_of(others)} beside its train folder, so the classes are unclear. "
        "Move each into the train folder, into unlabeled/ or out of the source.",
    )
    rest = Folder("", top.files, top.stamp)
    splits = {TRAIN: [rest]}
    for name, child in top.children.items():
        if name in named and (not others or child.has_subfolders()):
            splits.setdefault(named[name], []).append(child)
        elif not has_train or child.has_images():
            rest.children[name] = child
    return splits


def _read_split(root: Path, parents: list[Folder]) -> Split:
    labeled: list[tuple[Folder, str | None]] = [(parent, None) for parent in parents]  # Loose images are unlabeled.
    for parent in parents:
        for name, child in parent.children.items():
            label = None if split_named(name) == PILE else name
            require(
                label is None or child.has_images() or split_named(parent.prefix[:-1]) not in (None, TRAIN),
                f"The class folder {root / child.prefix} holds no images. Add some or remove the folder.",
            )
            labeled += [(folder, label) for folder in child.walk()]
    images = FileImages(root, [folder for folder, _ in labeled])
    return Split.from_names(images, [label for folder, label in labeled for _ in folder.files])
