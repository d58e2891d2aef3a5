"""Finds the tables of labels that lie with a folder of images."""

import re
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from pu_lightning.data.sources.exports import TABLE_SUFFIXES, read_cvat_list, read_sheets
from pu_lightning.data.sources.files import IMAGE_SUFFIXES, Listing
from pu_lightning.data.sources.finder import Finder
from pu_lightning.data.sources.folders import class_folders, unwrapped
from pu_lightning.data.sources.labels import ID_COLUMNS, cell_text, evident_label_column, find_column
from pu_lightning.data.sources.sheets import Sheet
from pu_lightning.data.sources.source import FOLDERS
from pu_lightning.data.splits import TRAIN, split_among_words, split_named
from pu_lightning.errors import UserError, require, some_of

CVAT_CLASSES = "synsets.txt"
# What people call a table of labels, and what Roboflow, CVAT, FiftyOne and Label Studio call theirs.
_SAYS_LABELS = re.compile(r".*label.*|_classes|_?annotations?|samples|result|project-\d+-at-.*", re.IGNORECASE)
_NEVER_LABELS = re.compile(r"submission|(^|/)~\$", re.IGNORECASE)  # Kaggle's example, and Excel's lock file.
_OUR_COLUMNS = [{"prediction", "confidence"}, {"reason", "ticket"}]  # Of what `predict` and `review` write.
_SAMPLED_CELLS = 20


class Table(NamedTuple):
    sheet: Sheet
    file: str = ""  # Its id, if it lies within the source.

    @property
    def folder(self) -> str:
        return _folder_of(self.file)

    @property
    def split(self) -> str:
        """As in `test.csv`, or `test/metadata.csv`."""
        path = PurePosixPath(self.file)
        return split_among_words(path.stem) or split_named(path.parent.name) or TRAIN

    @property
    def is_called_labels(self) -> bool:
        return _is_called_labels(self.file)


def candidates(listing: Listing) -> list[str]:
    """Tables at the top, one folder down or in a split's folder, but not the files that lie beside single images."""
    top = unwrapped(listing)
    deeper = [child for parent in top.children.values() for name, child in parent.children.items() if split_named(name)]
    found: dict[str, None] = {}
    for folder in (folder for folder in [listing.top, top, *top.children.values(), *deeper] if folder.others):
        images = {file.rpartition(".")[0] for file in folder.files}
        is_from_cvat = any(file.endswith(CVAT_CLASSES) for file in folder.others)
        for file in folder.others:
            is_table = file.lower().endswith(TABLE_SUFFIXES) or (is_from_cvat and file.endswith(".txt"))
            is_excluded = file.endswith(CVAT_CLASSES) or _NEVER_LABELS.search(file)
            if is_table and not is_excluded and file.rpartition(".")[0] not in images:
                found[file] = None
    return list(found)


def found_tables(listing: Listing, finder: Finder) -> list[Table]:
    """At most one for each folder and split, with those for training first. Empty if none is for training."""
    has_classes = len(class_folders(listing)) > 1
    tables = [table for file in candidates(listing) for table in _tables_in(listing, file, finder, has_classes)]
    if any(table.is_called_labels and table.split == TRAIN for table in tables):
        tables = [table for table in tables if table.is_called_labels or table.split != TRAIN]
    rivals = defaultdict(list)
    for table in tables:
        rivals[table.folder, table.split].append(table.sheet.name)
    for names in rivals.values():
        require(len(names) == 1, f"The labels could be in any of {some_of(names)}. Choose with --data.labels.")
    for_training = [table for table in tables if table.split == TRAIN]
    return for_training and for_training + [table for table in tables if table.split != TRAIN]


def given_table(listing: Listing, finder: Finder, labels: Any) -> Table:
    if isinstance(labels, Sheet):
        return Table(labels)
    require(isinstance(labels, str | Path), "The labels of a folder must be a table, with a column of file names.")
    path = Path(labels).expanduser()
    require(path.is_file(), f"There is no table {path}. Give --data.labels a file, or '{FOLDERS}'.")
    place = path.parent.resolve() / path.name
    file = str(place.relative_to(listing.root)) if place.is_relative_to(listing.root) else ""
    if path.suffix == ".txt" and (classes := path.with_name(CVAT_CLASSES)).exists():
        return Table(read_cvat_list(str(path), path.read_bytes(), classes.read_bytes()), file)
    sheets = read_sheets(str(path), path.read_bytes(), finder.names_an_image)
    require(len(sheets) == 1, f"{path} must have one sheet of labels, not {len(sheets)}. Save that one alone.")
    return Table(sheets[0], file)


def image_columns(sheet: Sheet, finder: Finder) -> list[str]:
    """Names with an ending go first: a column of row numbers or classes may happen to match files too."""
    samples = {
        name: [cell_text(cell) or "" for cell in cells[:_SAMPLED_CELLS]] for name, cells in sheet.columns.items()
    }
    matching = {name: cells for name, cells in samples.items() if any(cell and finder.find(cell) for cell in cells)}
    with_endings = [
        name for name, cells in matching.items() if any(end in str(cells).lower() for end in IMAGE_SUFFIXES)
    ]
    if with_endings:
        return with_endings
    if named := find_column(["image", *ID_COLUMNS], matching):
        return [named]
    distinct = [name for name, cells in matching.items() if len(set(cells)) == len(cells)]
    return [name for name in distinct or matching if not evident_label_column([name])]


def _tables_in(listing: Listing, file: str, finder: Finder, has_classes: bool) -> list[Table]:
    """A file whose name promises labels must be readable. Any other counts if it happens to list these images."""
    stem = PurePosixPath(file).stem.casefold()
    is_expected = _is_called_labels(file) or stem == "metadata" or split_among_words(stem)
    if has_classes and not is_expected:
        return []
    name = f"{listing.path}/{file}"
    try:
        if file.endswith(".txt"):
            sheets = [read_cvat_list(name, listing.content(file), listing.content(_folder_of(file) + CVAT_CLASSES))]
        else:
            sheets = read_sheets(name, listing.content(file), finder.names_an_image)
    except UserError:
        if stem == "labels" or (is_expected and not file.endswith(".json")):  # JSON is often about something else.
            raise
        return []
    own = [sheet for sheet in sheets if not any(columns <= sheet.columns.keys() for columns in _OUR_COLUMNS)]
    return [Table(sheet, file) for sheet in own if _lists_images(sheet, finder, is_expected=stem == "labels")]


def _lists_images(sheet: Sheet, finder: Finder, is_expected: bool) -> bool:
    """A list of the classes is sometimes called labels.csv too."""
    return bool(image_columns(sheet, finder)) or (is_expected and len(sheet.columns) > 1)


def _is_called_labels(file: str) -> bool:
    return bool(_SAYS_LABELS.fullmatch(PurePosixPath(file).stem))


def _folder_of(file: str) -> str:
    return file[: file.rfind("/") + 1]
