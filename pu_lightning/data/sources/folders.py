"""Labels from a layout: a folder per class, the pile in `unlabeled/`, and maybe `train/`, `val/` and `test/` on top."""

import json
import sys
from contextlib import suppress
from functools import partial
from itertools import chain

from pu_lightning import ranks
from pu_lightning.data.sources.files import FileImages, Folder, Listing
from pu_lightning.data.sources.labels import labeled_split
from pu_lightning.data.sources.source import FOLDERS, Choices, Source
from pu_lightning.data.splits import PILE, TRAIN, Split, split_named
from pu_lightning.errors import require, some_of

# With subfolders, these hold the classes rather than being one.
_CONTAINERS = ("labeled", "labelled", "annotated", "labels", "classes", "images", "data", "dataset")


def unwrapped(listing: Listing) -> Folder:
    """Zipping a folder, or unzipping one, often leaves all of it within one more."""
    top = listing.top
    while True:
        full = [(name, child) for name, child in top.children.items() if child.has_images()]
        if top.files or len(full) != 1 or split_named(full[0][0]):
            return top
        (name, child), is_archive = full[0], listing.path.is_file()
        is_a_source = any(map(split_named, child.children)) or name.casefold() in _CONTAINERS
        if not (is_a_source or (is_archive and top is listing.top and (child.children or child.others))):
            return top
        top = child


def class_folders(listing: Listing) -> list[str]:
    """The names that the layout would give the classes."""
    parents = _find_splits(listing, strict=False)[TRAIN]
    named = (name for parent in parents for name, child in parent.children.items() if child.has_images())
    return [name for name in named if not split_named(name) and name.casefold() not in _CONTAINERS]


def read_folders(listing: Listing, choices: Choices) -> Source:
    splits = _find_splits(listing, strict=True)
    if choices.labels != FOLDERS and (source := _read_sidecars(listing, splits, choices)):
        return source
    train = _read_split(listing, splits.pop(TRAIN), is_training=True, is_settled=choices.labels == FOLDERS)
    others = {name: _read_split(listing, parents, False, True) for name, parents in splits.items()}
    return Source({TRAIN: train, **others}, "Labels: the names of the folders", *listing.describe_ignored())


def split_of_files(listing: Listing) -> dict[str, str]:
    """For the files below a folder such as `test/`. They must not slip into training, whatever gives the labels."""
    top = unwrapped(listing)
    parents = [top, *(child for name, child in top.children.items() if name.casefold() in _CONTAINERS)]
    named = [(split_named(name), child) for parent in parents for name, child in parent.children.items()]
    splits = {split for split, _ in named} - {None, PILE}
    is_a_class = splits == {TRAIN} and any(split is None and child.has_images() for split, child in named)
    return {file: split for split, child in named if split and not is_a_class for file in child.all_files()}


def _find_splits(listing: Listing, strict: bool) -> dict[str, list[Folder]]:
    """The parents of each split's class folders. A `train/` with only images in it is a class, as of vehicles."""
    top = unwrapped(listing)
    named = {name: split for name in top.children if (split := split_named(name)) and split != PILE}
    others = [name for name, child in top.children.items() if not split_named(name) and child.has_images()]
    if len(others) == 1 and others[0].casefold() in _CONTAINERS and top.children[others[0]].has_subfolders():
        named[others.pop()] = TRAIN
    has_train = any(split == TRAIN and top.children[name].has_subfolders() for name, split in named.items())
    require(
        not (strict and has_train and others),
        f"{listing.path} has {some_of(others)} beside its train folder, so the classes are unclear. "
        "Move each into the train folder, into unlabeled/ or out of the source.",
    )
    rest = Folder(top.files)
    splits = {TRAIN: [rest]}
    for name, child in top.children.items():
        if name in named and (not others or child.has_subfolders()):
            splits.setdefault(named[name], []).append(child)
        elif not has_train or child.has_images():
            rest.children[name] = child
    return splits


def _read_split(listing: Listing, parents: list[Folder], is_training: bool, is_settled: bool) -> Split:
    files = [file for parent in parents for file in parent.files]
    labels: list[str | None] = [None] * len(files)  # Loose images are unlabeled.
    classes: dict[str, Folder] = {}
    for parent in parents:
        for name, child in parent.children.items():
            is_class = split_named(name) != PILE
            require(
                child.has_images() or not (is_class and is_training),
                f"In {listing.path}, the class folder {name} holds no images. Add some or remove the folder.",
            )
            files += (own := child.all_files())
            labels += [name if is_class else None] * len(own)
            classes |= {name: child} if is_class else {}
    if len(classes) == 1 and not is_settled:
        ((name, child),) = classes.items()
        require(
            child.files or len(child.children) < 2,
            f"In {listing.path}, {name} could be the only class, or hold the classes {some_of(child.children)}. "
            f"For the first, pass --data.labels {FOLDERS}. For the second, rename it to 'labeled'.",
        )
    return Split.from_names(FileImages(listing, files), labels)


def _read_sidecars(listing: Listing, splits: dict[str, list[Folder]], choices: Choices) -> Source | None:
    """As in WebDataset, the label of `0001.jpg` may be in `0001.cls`, or in `0001.json`."""
    sidecars = {file for folder in listing.top.walk() for file in folder.others if file.endswith((".cls", ".json"))}
    if not sidecars:
        return None
    keys = [choices.label_column] if choices.label_column else ["label", "cls"]

    def sidecar_of(image: str) -> str | None:
        stem = image.rpartition(".")[0]
        if f"{stem}.cls" in sidecars and not choices.label_column:
            return f"{stem}.cls"
        return f"{stem}.json" if f"{stem}.json" in sidecars and listing.members_around(image) else None

    def cell_of(image: str) -> object:
        """`...` if no file says anything about its label."""
        if (sidecar := sidecar_of(image)) and sidecar.endswith(".cls"):
            return sys.intern(listing.content(sidecar).decode(errors="replace"))  # Millions of them repeat.
        with suppress(ValueError, TypeError, StopIteration):
            facts = json.loads(listing.content(sidecar)) if sidecar else {}
            return next(facts[name] for name in keys if name in facts)
        return ...

    files = {name: [file for parent in parents for file in parent.all_files()] for name, parents in splits.items()}
    cells = {name: ranks.share_out(partial(map, cell_of), own) for name, own in files.items()}
    pairs = (pair for name in files for pair in zip(files[name], cells[name], strict=True))
    used = (str(sidecar_of(file)) for file, cell in pairs if cell is not ...)
    if not (example := next(used, None)):
        return None
    notes = f"Labels: a file beside each image, such as {example}", *listing.describe_ignored(chain([example], used))
    given = {name: [None if cell is ... else cell for cell in own] for name, own in cells.items()}
    return Source(
        {name: labeled_split(FileImages(listing, files[name]), given[name], choices) for name in files}, *notes
    )
