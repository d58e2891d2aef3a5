"""Tells what kind of source something is, and reads it."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from pu_lightning.data.images import Images, ListedImages, NamedImages
from pu_lightning.data.sources import arrays, objects
from pu_lightning.data.sources.archives import archive_stem
from pu_lightning.data.sources.exports import TABLE_SUFFIXES
from pu_lightning.data.sources.files import FileImages, Listing
from pu_lightning.data.sources.folders import read_folders
from pu_lightning.data.sources.label_tables import read_label_tables
from pu_lightning.data.sources.source import Choices, Source
from pu_lightning.data.splits import PILE, TRAIN, split_named
from pu_lightning.errors import UserError, require

DIGITS = "digits"
MAX_CLASSES = 100_000
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+(:[\w.-]+)?")
_ARRAY_SUFFIXES = (".npy", ".npz")
_ONLY_IMAGES = Choices(needs_labels=False)


def absolute_source(source: str) -> str:
    """The name under which any working directory finds the source."""
    path = Path(source).expanduser()
    return str(path.absolute()) if source != DIGITS and source and path.exists() else source


def read_for_training(source: Any, choices: Choices, pile: Any = None) -> Source:
    """With the images of a separate `pile` added to its training split."""
    read = read_source(source, choices)
    read[TRAIN] = read[TRAIN].with_negatives_apart()
    classes, name = read[TRAIN].classes, source if _is_name(source) else "the source"
    require(classes, f"No image in {name} has a label. Give each class a folder, or pass a table as --data.labels.")
    require(
        len(classes) <= MAX_CLASSES,
        f"{name} has {len(classes):,} classes, over the limit of {MAX_CLASSES:,}. Check the label column.",
    )
    if pile is not None:
        if _is_name(pile) and _is_name(source):
            _require_no_overlap(pile, source)
        has_own_table = isinstance(read[TRAIN].images, FileImages)  # Then the image column is that table's.
        images, notes = read_images(pile, replace(choices, image_column=None) if has_own_table else choices)
        read[TRAIN] = read[TRAIN].with_pile(images)
        read.notes += [f"{note} (in the separate pile)" for note in notes]
    return read


def read_source(source: Any, choices: Choices = Choices()) -> Source:  # noqa: B008 (it is frozen)
    """Lists the images and labels of each split."""
    if objects.is_frame(choices.labels):
        choices = replace(choices, labels=objects.frame_as_sheet(choices.labels))
    if not _is_name(source):
        if type(source).__module__.startswith("datasets."):
            return _hub().read_object(source, choices)
        return objects.read_object(source, choices)
    name, path = os.fspath(source), Path(source).expanduser()
    if name == DIGITS:
        return arrays.read_digits(choices)
    if not (name and path.exists()):
        require(name[:1] != "<", f"That run read a {name} in Python. Name files with --data.source, or go on there.")
        require(
            _HUB_ID.fullmatch(name),
            f"'{name}' does not exist. Give an image folder, a parquet file, a hub id (owner/name) or '{DIGITS}'.",
        )
        return _read_hub(name, choices)
    return _read_folder(path, choices) if path.is_dir() else _read_file(path, choices)


def read_images(source: Any, choices: Choices = _ONLY_IMAGES) -> tuple[Images, list[str]]:
    """One image file, every image below a folder, or the training images of any other source. Also notes on them."""
    if _is_name(source) and source and (path := Path(source).expanduser()).exists():
        if path.is_dir() or archive_stem(path.name):
            listing = Listing(path, choices.cache, every_archive=True)
            if listing.top.has_images():
                return FileImages(listing, listing.top.all_files()), listing.describe_ignored()
        elif path.suffix.lower() not in (".parquet", *_ARRAY_SUFFIXES):
            return NamedImages(ListedImages([str(path)]), [path.name]), []
    read = read_source(source, replace(_ONLY_IMAGES, image_column=choices.image_column, id_column=choices.id_column))
    return read[TRAIN].images, read.notes


def _is_name(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _hub() -> Any:
    from pu_lightning.data.sources import hub  # `datasets` takes a second to import.

    return hub


def _read_file(path: Path, choices: Choices) -> Source:
    suffix = path.suffix.lower()
    if archive_stem(path.name):
        return _read_listing(Listing(path, choices.cache), choices)
    if suffix in _ARRAY_SUFFIXES:
        return arrays.read_numpy(path, choices)
    if suffix == ".parquet":
        return _hub().read_tables(_hub().load_parquet(path, [path]), choices, path.parent)
    require(suffix in TABLE_SUFFIXES, f"{path} is no table, array or archive. Give the folder of your images.")
    return _read_listing(Listing(path.parent, choices.cache), replace(choices, labels=str(path)))


def _read_folder(path: Path, choices: Choices) -> Source:
    if arrays.holds_idx(path):
        return arrays.read_idx(path, choices)
    if (path / "dataset_dict.json").exists() or (path / "state.json").exists():
        return _hub().read_tables(_hub().load_saved(path), choices)
    listing = Listing(path, choices.cache)
    shards = [path / file for folder in listing.top.walk() for file in folder.others if file.endswith(".parquet")]
    has_label_table = choices.labels is not None or any(shard.stem in ("labels", "metadata") for shard in shards)
    if shards and not listing.top.has_subfolders() and not (listing.top.files and has_label_table):
        source = _hub().read_tables(_hub().load_parquet(path, sorted(shards)), choices, path)
        if loose := len(listing.top.files):
            source.notes.append(f"The rows are those of the parquet files, not the {loose:,} images beside them")
        return source
    return _read_listing(listing, choices)


def _read_listing(listing: Listing, choices: Choices) -> Source:
    if not listing.top.has_images():
        ignored = "".join(f" {note}." for note in listing.describe_ignored())
        raise UserError(f"{listing.path} holds no images. Put them in a folder per class and in unlabeled/.{ignored}")
    return read_label_tables(listing, choices) or read_folders(listing, choices)


def _read_hub(name: str, choices: Choices) -> Source:
    if folder := _hub().zips_on_the_hub(name):
        return _read_folder(folder, choices)
    tables = _hub().load_hub(name)
    source = _hub().read_tables(tables, choices)
    may_have_lost_it = PILE not in map(split_named, tables) and (len(tables) > 1 or not source[TRAIN].num_unlabeled)
    if may_have_lost_it and choices.needs_labels and (pile := _hub().pile_on_the_hub(name)):
        source[TRAIN] = source[TRAIN].with_pile(read_images(pile, choices)[0])
    return source


def _require_no_overlap(pile: str, source: str) -> None:
    own, other = (Path(name).expanduser().resolve() for name in (pile, source))
    other = other.parent if other.suffix.lower() in TABLE_SUFFIXES and other.suffix != ".parquet" else other
    require(
        not (own.is_relative_to(other) or other.is_relative_to(own)),
        f"{pile} and {source} overlap, so images would count twice. Move it out, or drop data.unlabeled.",
    )
