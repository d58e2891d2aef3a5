"""Sources that `datasets` reads: hub ids, parquet files, `save_to_disk` folders and its own objects."""

import glob
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow
from datasets.utils.file_utils import xopen
from huggingface_hub import list_repo_files, snapshot_download
from xxhash import xxh3_64_intdigest

from pu_lightning.data.images import NO_STAMP
from pu_lightning.data.keys import file_stamp
from pu_lightning.data.sources.files import IMAGE_SUFFIXES
from pu_lightning.data.sources.labels import choose_column, find_column
from pu_lightning.data.sources.rows import read_rows
from pu_lightning.data.sources.source import ROW_NUMBER, Choices, Source
from pu_lightning.data.splits import PILE, TRAIN, split_among_words, split_named
from pu_lightning.errors import UserError, one_line, require, some_of
from pu_lightning.model.pictures import RawImage

Tables = dict[str, datasets.Dataset]


class ColumnImages:
    """Cells with an image's bytes or path, or with numbers: a vector is an embedding, and a grid is an image."""

    grey = False

    def __init__(self, table: datasets.Dataset, column: str, folder: Path | None, paths_as_ids: bool) -> None:
        """Relative paths start at `folder`. Without one, the table may be any selection from its files."""
        self.table = table.select_columns(column).with_format("arrow")  # Bytes as stored, with no decoding.
        self.folder, self.holds_numbers = folder, _holds_numbers(table.features[column])
        cells = self.table.data.column(0)
        is_struct = pyarrow.types.is_struct(cells.type)
        self.only_points = (
            any(chunk.field("bytes").null_count for chunk in cells.chunks) if is_struct else _is_text(cells.type)
        )
        self._paths = self._own_paths() if self.only_points and paths_as_ids else None

    def __len__(self) -> int:
        return len(self.table)

    def ids(self, rows: Iterable[int]) -> list[str]:
        return [self._paths[row] if self._paths else str(row) for row in rows]

    def read(self, rows: Sequence[int]) -> Sequence[RawImage]:
        cells = self.table[rows].column(0)
        if self.holds_numbers:
            return [
                np.asarray(cell.values if cell.is_valid and _is_flat(cell) else cell.as_py() or [], np.float32)
                for cell in cells
            ]
        return [self._content(cell) for cell in cells.to_pylist()]

    def stamps(self, rows: np.ndarray) -> np.ndarray:
        """From the table's own files, unless some cells only point to their images."""
        files = [file_stamp(file["filename"]) for file in self.table.cache_files]
        if self.only_points or self.folder is None or not files or NO_STAMP in files:
            return np.full(len(rows), NO_STAMP, np.uint64)
        first = xxh3_64_intdigest(f"{files} {self.table.column_names}".encode())
        return np.uint64(first) + rows.astype(np.uint64)

    def _content(self, cell: Any) -> RawImage:
        content = (cell["bytes"] or cell["path"] if isinstance(cell, dict) else cell) or b""
        if isinstance(content, bytes):
            return content
        if "::" in content:  # Within an archive, as in zip://cat/1.jpg::/path/of.zip
            with suppress(Exception), xopen(content, "rb") as file:
                return file.read()
        return str((self.folder or Path()) / content)

    def _own_paths(self) -> list[str] | None:
        """Below the folder that they share, if each row has one of its own."""
        cells = self.table[:].column(0)
        paths = (cells.combine_chunks().field("path") if pyarrow.types.is_struct(cells.type) else cells).to_pylist()
        paths = [(path or "").partition("::")[0].removeprefix("zip://") for path in paths]
        if all(path.startswith("/") for path in paths):
            shared = os.path.commonpath([path.rpartition("/")[0] or "/" for path in paths])
            paths = [path.removeprefix(shared).lstrip("/") for path in paths]
        return paths if len(set(paths)) == len(paths) else None


def load_hub(name: str) -> Tables:
    """`name` is `owner/dataset`, or `owner/dataset:subset`."""
    fix = "If it is a path, it does not exist. If it is a hub id, check its spelling and the network."
    return _load(name, fix, lambda: datasets.load_dataset(*name.split(":", 1)))


def zips_on_the_hub(name: str) -> Path | None:
    """A copy of a repository that keeps its images in zip files, for which `datasets` makes up wrong labels."""
    endings = {Path(file).suffix for file in _files_of(name)}
    return _fetch(name, None) if ".zip" in endings and not endings & {".parquet", ".arrow"} else None


def pile_on_the_hub(name: str) -> Path | None:
    """`datasets` knows no split of that name, and drops an `unlabeled/` that lies beside `train/` and `test/`."""
    repository = name.partition(":")[0]
    folders = {file.removeprefix("data/").partition("/")[0]: file for file in _files_of(repository) if "/" in file}
    for folder, file in folders.items():
        if split_named(folder) == PILE:
            path = file[: file.index(folder) + len(folder)]
            return _fetch(repository, f"{path}/*") / path
    return None


def _files_of(repository: str) -> list[str]:
    """Without a network, those that were fetched before. `load_hub` explains any other failure."""
    with suppress(Exception):
        return list_repo_files(repository, repo_type="dataset")
    with suppress(Exception):
        folder = Path(snapshot_download(repository, repo_type="dataset", local_files_only=True))
        return [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]
    return []


def _fetch(repository: str, pattern: str | None) -> Path:
    fetch = partial(snapshot_download, repository, repo_type="dataset", allow_patterns=pattern)
    return Path(_load(repository, "Check the network.", fetch))


def load_saved(directory: Path) -> Tables:
    saved = _load(directory, "Save it again.", lambda: datasets.load_from_disk(str(directory)))
    return saved if isinstance(saved, dict) else {TRAIN: saved}


def load_parquet(root: Path, files: list[Path]) -> Tables:
    """A word such as `test` in a file's path below `root` names its split."""
    shards: dict[str, list[Any]] = {}
    for file in files:
        shards.setdefault(split_among_words(str(file.relative_to(root))) or TRAIN, []).append(glob.escape(str(file)))
    return _load(
        root,
        "Check that its parquet files are whole.",
        lambda: {split: datasets.Dataset.from_parquet(paths) for split, paths in shards.items()},
    )


def read_object(source: Any, choices: Choices) -> Source:
    tables = dict(source) if isinstance(source, dict) else {TRAIN: source}
    require(
        all(isinstance(table, datasets.Dataset) for table in tables.values()),
        "A streamed data set cannot be read by row. Load it without `streaming=True`.",
    )
    return read_tables(tables, choices, folder=None)


def read_tables(tables: Tables, choices: Choices, folder: Path | None = Path()) -> Source:
    if len(tables) == 1:
        return _read_table(next(iter(tables.values())), choices, folder, may_split=True)
    named = {split: table for name, table in tables.items() if (split := split_named(name))}
    require(TRAIN in named, f"The source has no train split, only {some_of(tables)}. Name one of them 'train'.")
    source = _read_table(named.pop(TRAIN), choices, folder, may_split=False)
    for split, table in named.items():
        own = replace(choices, labels=None, ids=None, needs_labels=choices.needs_labels and split != PILE)
        source[split] = _read_table(table, own, folder, may_split=False)[TRAIN]
    if PILE in source:
        source[TRAIN] = source[TRAIN].with_pile(source.pop(PILE).images)
    if unused := some_of(name for name in tables if not split_named(name)):
        source.notes.append(f"Ignored the splits {unused}")
    return source


def _load(source: object, fix: str, load: Callable[[], Any]) -> Any:
    try:
        return load()
    except Exception as error:  # datasets, the hub's client and Arrow share no base class.
        raise UserError(f"Cannot open {source} ({one_line(error.__cause__ or error)}). {fix}") from error


def _read_table(table: datasets.Dataset, choices: Choices, folder: Path | None, may_split: bool) -> Source:
    features = table.features
    require(len(table), "A table of the source has no rows. Fill or remove it.")
    plain = [name for name, feature in features.items() if _is_plain(feature)]
    first = table.select_columns(plain).with_format(None)[0] if plain else {}
    kinds = [
        [name for name, feature in features.items() if _is_image(feature)],
        [name for name, feature in features.items() if _holds_numbers(feature)],
        [name for name, cell in first.items() if isinstance(cell, str) and cell.lower().endswith(IMAGE_SUFFIXES)],
    ]
    require(any(kinds), f"None of the columns {some_of(features)} holds images, their paths or embeddings. Add one.")
    candidates = list(features) if choices.image_column else next(filter(None, kinds))
    image_column = choose_column("image", choices.image_column, candidates)

    columns = {name: _cells(table, name) for name in plain if name != image_column}
    typed = [name for name in columns if isinstance(features[name], datasets.ClassLabel)]
    if typed and not choices.label_column and not find_column(["label"], columns):
        choices = replace(choices, label_column=choose_column("label", None, typed) if choices.needs_labels else None)
    if find_column([choices.label_column or "label"], typed):  # Classes that were declared are no slips.
        choices = replace(choices, odd_labels="classes" if choices.odd_labels == "ask" else choices.odd_labels)
    images = ColumnImages(table, image_column, folder, paths_as_ids=choices.id_column != ROW_NUMBER)
    return read_rows(images, columns, choices, "the table", may_split)


def _cells(table: datasets.Dataset, column: str) -> list[Any]:
    cells = table.select_columns(column).with_format("arrow")[:].column(0).to_pylist()
    names = dict(enumerate(getattr(table.features[column], "names", [])))
    return [names.get(cell, cell) for cell in cells] if names else cells


def _is_image(feature: Any) -> bool:
    if isinstance(feature, dict):
        return set(feature) == {"bytes", "path"}
    return isinstance(feature, datasets.Image) or "binary" in getattr(feature, "dtype", "")


def _is_plain(feature: Any) -> bool:
    return isinstance(feature, datasets.ClassLabel | datasets.Value) and not _is_image(feature)


def _holds_numbers(feature: Any) -> bool:
    """A list of floats, or a grid of any numbers. A list of integers is more likely to be labels."""
    inner = getattr(feature, "feature", None)
    is_grid = hasattr(feature, "shape") or hasattr(getattr(inner, "feature", None), "dtype")
    return is_grid or str(getattr(inner, "dtype", "")).startswith("float")


def _is_flat(cell: Any) -> bool:
    return pyarrow.types.is_floating(getattr(cell.type, "value_type", pyarrow.null())) and hasattr(cell, "values")


def _is_text(kind: Any) -> bool:
    return pyarrow.types.is_string(kind) or pyarrow.types.is_large_string(kind)
