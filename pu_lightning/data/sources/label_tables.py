"""Gives the images of a folder their labels and splits, from tables."""

from collections import defaultdict
from typing import Any

from pu_lightning.data.sources.files import FileImages, Listing
from pu_lightning.data.sources.finder import Finder
from pu_lightning.data.sources.folders import class_folders, split_of_files, unwrapped
from pu_lightning.data.sources.labels import (
    cell_text,
    choose_column,
    evident_label_column,
    find_column,
    holds_flags,
    label_cells,
    label_names,
    split_in_cell,
)
from pu_lightning.data.sources.sheets import Sheet
from pu_lightning.data.sources.source import FOLDERS, Choices, Source
from pu_lightning.data.sources.table_search import (
    CVAT_CLASSES,
    Table,
    candidates,
    found_tables,
    given_table,
    image_columns,
)
from pu_lightning.data.splits import PILE, TRAIN, Split, split_named
from pu_lightning.errors import UserError, require, some_of


def read_label_tables(listing: Listing, choices: Choices) -> Source | None:
    """Every image is used, and those that no table lists are unlabeled. None if the folders give the labels."""
    is_given = choices.labels is not None
    if (isinstance(choices.labels, str) and choices.labels == FOLDERS) or not (is_given or candidates(listing)):
        return None
    finder = Finder(listing, listing.top.all_files())
    tables = [given_table(listing, finder, choices.labels)] if is_given else found_tables(listing, finder)
    rows = _Rows(finder, split_of_files(listing))
    for table in tables:
        rows.add(table, choices)
    names = some_of(table.file or table.sheet.name for table in tables)
    if not tables or not (is_given or choices.label_column or _outrank_folders(listing, tables, rows.columns, names)):
        return None

    cells, description = label_cells(rows.columns, choices.label_column, names)
    labels, files = rows.label_of_files(label_names(cells, choices)), defaultdict[str, list[str]](list, {TRAIN: []})
    for file in listing.top.all_files():
        files[rows.split_of(file)].append(file)
    return Source(
        {name: Split.from_names(FileImages(listing, own), [*map(labels.get, own)]) for name, own in files.items()},
        f"Labels: {description} of {names}",
        *listing.describe_ignored([CVAT_CLASSES, *(table.file for table in tables)]),
    )


class _Rows:
    """The rows of several tables as one: the file of each, and the columns that could be labels."""

    def __init__(self, finder: Finder, splits: dict[str, str]) -> None:
        self.finder, self.splits = finder, splits
        self.files: list[str] = []
        self.places: list[tuple[Sheet, int]] = []
        self.columns: dict[str, list[Any]] = {}

    def split_of(self, file: str) -> str:
        return TRAIN if self.splits.get(file, PILE) == PILE else self.splits[file]

    def add(self, table: Table, choices: Choices) -> None:
        sheet, with_images = table.sheet, image_columns(table.sheet, self.finder)
        image_column = self._image_column(sheet, with_images, choices)
        split_column = find_column(["split"], sheet.columns)
        earlier = len(self.files)
        for row, cell in enumerate(sheet.columns[image_column]):
            said = split_in_cell(sheet.columns[split_column][row], sheet.where(row)) if split_column else None
            self.files.append(file := self._file_for(cell_text(cell) or "", table, said, sheet.where(row)))
            self.places.append((sheet, row))
            if said or table.split != TRAIN:
                self.splits[file] = said or self.splits.get(file, table.split)

        row_numbers = None if choices.label_column else find_column(["id"], sheet.columns)
        for name, cells in sheet.columns.items():
            # A test table adds no kind of label, but it may have a one-hot column for a class of its own.
            may_be_labels = table.split == TRAIN or not earlier or name in self.columns or holds_flags(cells)
            if may_be_labels and name not in (image_column, split_column, row_numbers, *with_images):
                self.columns.setdefault(name, [None] * earlier).extend(cells)
        for cells in self.columns.values():
            cells.extend([None] * (len(self.files) - len(cells)))

    def label_of_files(self, names: list[str | None]) -> dict[str, str | None]:
        """Takes the label of each row."""
        first: dict[str, int] = {}
        for index, (file, name) in enumerate(zip(self.files, names, strict=True)):
            if name is not None and names[earlier := first.setdefault(file, index)] != name:
                (sheet, row), (earlier_sheet, earlier_row) = self.places[index], self.places[earlier]
                raise UserError(
                    f"{sheet.where(row)}: {file} is '{name}', but '{names[earlier]}' "
                    f"on {earlier_sheet.unit} {earlier_sheet.places[earlier_row]}. Keep one."
                )
        return {file: names[index] for file, index in first.items()}

    def _image_column(self, sheet: Sheet, with_images: list[str], choices: Choices) -> str:
        if choices.image_column:
            return choose_column("image", choices.image_column, list(sheet.columns))
        # If none of its images is there, reading on says which is missing.
        named = [name for name, cells in sheet.columns.items() if cells and self.finder.names_an_image(str(cells[0]))]
        require(
            with_images or named,
            f"{sheet.name} names none of the images. List them by their paths, as in img/cat1.jpg, in UTF-8.",
        )
        return choose_column("image", None, with_images or named)

    def _file_for(self, text: str, table: Table, split: str | None, where: str) -> str:
        found = self.finder.find(text, table.folder)
        if len(found) > 1:  # Such as train/1.jpg and test/1.jpg.
            found = [file for file in found if self.splits.get(file) == (split or table.split)] or found
        require(found, f"{where}: there is no image '{text}'. Add it, or remove the row.")
        require(len(found) == 1, f"{where}: '{text}' could be {some_of(found)}. Give its whole path.")
        return found[0]


def _outrank_folders(listing: Listing, tables: list[Table], columns: dict[str, list[Any]], names: str) -> bool:
    """A table that was merely found gives the labels if its name or a column's says so, or if the folders cannot."""
    classes = class_folders(listing)
    if any(table.is_called_labels for table in tables) or evident_label_column(columns) or not classes:
        return True
    if not columns:
        return False
    has_pile = any(split_named(name) == PILE for name in unwrapped(listing).children)
    require(
        len(classes) == 1 and not has_pile,
        f"The labels could be the folders {some_of(classes)}, or the column {some_of(columns)} of {names}. "
        f"Pass --data.labels {FOLDERS}, or name the column with --data.label_column.",
    )
    return True
