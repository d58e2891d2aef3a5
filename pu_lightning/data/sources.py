"""Tells what kind of source a name is, and reads it."""

import re
from pathlib import Path

from pu_lightning.data import arrays
from pu_lightning.data.folders import FileImages, Folder, read_folder
from pu_lightning.data.splits import TRAIN, Images, Split
from pu_lightning.errors import require

DIGITS = "digits"
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+(:[\w.-]+)?")


def absolute_source(source: str) -> str:
    """The name under which any working directory finds the source."""
    path = Path(source).expanduser()
    return str(path.absolute()) if source != DIGITS and source and path.exists() else source


def read_source(source: str, image_column: str | None = None, label_column: str | None = None) -> dict[str, Split]:
    """Lists the images and labels of each split, without decoding anything."""
    if source == DIGITS:
        return arrays.read_digits()
    path = Path(source).expanduser()
    require(
        (source and path.exists()) or _HUB_ID.fullmatch(source),
        f"'{source}' does not exist. Give an image folder, a parquet file, a hub id (owner/name) or '{DIGITS}'.",
    )
    require(
        not path.is_file() or path.suffix == ".parquet", f"{source} is not a parquet file. Give a folder of images."
    )
    if path.is_dir() and arrays.holds_idx(path):
        return arrays.read_idx(path)
    is_saved = (path / "dataset_dict.json").exists() or (path / "dataset_info.json").exists()
    if path.is_dir() and not is_saved:
        top = Folder.scan(path)
        shards = sorted(path.rglob("[!.]*.parquet")) if not top.has_subfolders() else []
        if not shards:
            require(top.has_images(), f"{source} holds no images. Put them in a folder per class and in unlabeled/.")
            return read_folder(path, top)

    from pu_lightning.data import tables  # `datasets` takes a second to import.

    if not path.exists():
        loaded = tables.load_hub(source)
    elif is_saved:
        loaded = tables.load_saved(path)
    else:
        loaded = tables.load_parquet(path, shards if path.is_dir() else [path])
    return tables.read_tables(loaded, image_column, label_column)


def read_images(source: str) -> Images:
    """One image file, every image below a folder, or the training images of any other source."""
    path = Path(source).expanduser()
    if path.is_file() and path.suffix != ".parquet":
        return FileImages(path.parent, [Folder("", [path.name])])
    if path.is_dir() and (top := Folder.scan(path)).has_images():
        return FileImages(path, top.walk())
    return read_source(source)[TRAIN].images
