"""Sources that are Python objects: arrays, lists, DataFrames and torch data sets."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset, IterableDataset, Subset

from pu_lightning.data.images import NO_STAMP, ArrayImages, Images, ListedImages
from pu_lightning.data.keys import key_of
from pu_lightning.data.sources.files import IMAGE_SUFFIXES
from pu_lightning.data.sources.labels import choose_column
from pu_lightning.data.sources.rows import read_rows
from pu_lightning.data.sources.sheets import Sheet
from pu_lightning.data.sources.source import Choices, Source
from pu_lightning.errors import UserError, require, some_of
from pu_lightning.model.pictures import RawImage

_TRIAL_READS = 16  # Enough to notice a transform that leaves half of the images alone.


def is_frame(value: object) -> bool:
    """Told without importing pandas."""
    return hasattr(value, "columns") and hasattr(value, "iloc")


def frame_as_sheet(frame: Any) -> Sheet:
    """An index is a column like the others, unless it only numbers the rows."""
    columns = {
        str(name): frame[name].astype(object).where(frame[name].notna(), None).tolist() for name in frame.columns
    }
    if frame.index.name or not frame.index.equals(type(frame.index)(range(len(frame)))):
        columns.setdefault("id", frame.index.tolist())
    return Sheet("the DataFrame", columns, list(range(len(frame))))


def read_object(source: Any, choices: Choices) -> Source:
    if is_frame(source):
        return _read_frame(source, choices)
    if isinstance(source, IterableDataset):
        source = list(source)
    if isinstance(source, torch.Tensor):
        source = source.detach().cpu().float() if source.is_floating_point() else source.cpu()
        source = (source.movedim(1, -1) if source.ndim == 4 else source).numpy()
    require(
        isinstance(source, np.ndarray | list | tuple | Dataset) or hasattr(source, "__getitem__"),
        f"Cannot read a {type(source).__name__}. Give a path, an array, a list, a DataFrame or a data set.",
    )
    require(len(source), "The source is empty. Give it at least one image.")
    if isinstance(source, np.ndarray) and source.dtype.kind in "fiub":
        return read_rows(array_images(source), {}, choices, "the array")
    images = _ItemImages(source, choices.image_column)
    return read_rows(
        images, images.columns() if choices.labels is None or choices.ids is None else {}, choices, "the data set"
    )


def array_images(array: np.ndarray) -> ArrayImages:
    require(
        array.ndim in (2, 3, 4) and array.dtype.kind in "fiub",
        f"An array must be numbers of shape (rows, features) or (rows, height, width[, bands]), not {array.shape}.",
    )
    has_bands_first = array.ndim == 4 and array.shape[1] <= 4 < array.shape[3]
    return ArrayImages(np.moveaxis(array, 1, -1) if has_bands_first else array)


def _read_frame(frame: Any, choices: Choices) -> Source:
    require(len(frame), "The DataFrame is empty. Give it at least one row.")
    columns = frame_as_sheet(frame).columns
    holding = [name for name, cells in columns.items() if _is_content(cells[0])]
    pointing = [name for name, cells in columns.items() if _is_path(cells[0])]
    require(
        holding or pointing or choices.image_column,
        f"None of the columns {some_of(columns)} holds images, their paths or embeddings. Add one.",
    )
    name = choose_column("image", choices.image_column, list(columns) if choices.image_column else holding or pointing)
    cells = columns.pop(name)
    images: Images = ListedImages([as_raw(cell) for cell in cells])
    if name in pointing and "id" not in frame.columns and not frame.index.name:
        columns.pop("id", None)  # Paths say more than an index that was left over from sorting or filtering.
    columns = {other: own for other, own in columns.items() if other not in holding}
    return read_rows(images, columns, choices, "the DataFrame")


def as_raw(cell: Any) -> RawImage:
    if isinstance(cell, Mapping):  # As `datasets` stores an image.
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, torch.Tensor):
        cell = cell.detach().cpu().float() if cell.is_floating_point() else cell.cpu()
        return (cell.movedim(0, -1) if cell.ndim == 3 else cell).numpy()
    if isinstance(cell, Image.Image):
        with suppress(OSError):  # Decoding says what is wrong with it.
            cell.load()  # Forked workers would fight over the position in its file.
    if isinstance(cell, list | tuple):
        return np.asarray(cell)
    return b"" if cell is None else os.fspath(cell) if isinstance(cell, os.PathLike) else cell


def _is_content(cell: object) -> bool:
    is_vector = isinstance(cell, list | tuple) and len(cell) > 1 and isinstance(cell[0], float | list)
    is_stored = isinstance(cell, Mapping) and "bytes" in cell
    is_array = isinstance(cell, np.ndarray | torch.Tensor) and cell.ndim > 0
    return is_vector or is_stored or is_array or isinstance(cell, bytes | Image.Image)


def _is_path(cell: object) -> bool:
    return isinstance(cell, str | os.PathLike) and os.fspath(cell).lower().endswith(IMAGE_SUFFIXES)


class _ItemImages:
    """Items that are an image, (image, label), (image, label, id) or a dict of columns."""

    grey = False

    def __init__(self, items: Any, image_column: str | None) -> None:
        self.items, self.image_column = items, image_column
        base: Any
        base, rows = (items.dataset, items.indices) if isinstance(items, Subset) else (items, range(len(items)))
        keeps_its_labels = getattr(base, "target_transform", None) is None
        self.classes = getattr(base, "classes", []) if keeps_its_labels else []
        if type(base).__name__ == "ImageFolder" and keeps_its_labels:  # torchvision's, whose files are at hand.
            samples = (base.samples[row] for row in rows)
            self.items = [(path, label, os.path.relpath(path, base.root)) for path, label in samples]
        require(
            len({key_of(raw) for raw in self.read([0] * _TRIAL_READS)}) == 1,
            "The data set gives another image each time. Remove its random transforms: `fit` augments by itself.",
        )

    def __len__(self) -> int:
        return len(self.items)

    def ids(self, rows: Iterable[int]) -> list[str]:
        is_paths = isinstance(self.items, list | tuple | np.ndarray) and isinstance(self.items[0], str | os.PathLike)
        return [str(self.items[row] if is_paths else row) for row in rows]

    def read(self, rows: Sequence[int]) -> Sequence[RawImage]:
        return [as_raw(self._fields(row)["image"]) for row in rows]

    def stamps(self, rows: np.ndarray) -> np.ndarray:
        return np.full(len(rows), NO_STAMP, np.uint64)

    def columns(self) -> dict[str, list[Any]]:
        if len(self._fields(0)) == 1:
            return {}
        records = (
            {name: self._plain(name, cell) for name, cell in self._fields(row).items() if name != "image"}
            for row in range(len(self))
        )
        return Sheet.from_records("the data set", records).columns

    def _fields(self, row: int) -> dict[str, Any]:
        item = self.items[row]
        if isinstance(item, Mapping):
            holding = [name for name, cell in item.items() if _is_path(cell) or _is_content(cell)]
            if not holding:
                raise UserError(f"None of {some_of(item)} holds an image, its path or an embedding. Add one.")
            name = choose_column("image", self.image_column, holding)
            return {other: cell for other, cell in item.items() if other not in holding} | {"image": item[name]}
        is_pair = isinstance(item, tuple | list) and not isinstance(item[0], float | int)
        return dict(zip(("image", "label", "id"), item, strict=False)) if is_pair else {"image": item}

    def _plain(self, name: str, cell: Any) -> Any:
        cell = cell.tolist() if isinstance(cell, torch.Tensor | np.generic) else cell
        is_numbered_class = name == "label" and isinstance(cell, int) and 0 <= cell < len(self.classes)
        return self.classes[cell] if is_numbered_class else cell
