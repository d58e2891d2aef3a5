"""Reads a table of any format into columns."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from pu_lightning.data.sources.labels import cell_text
from pu_lightning.errors import UserError, one_line, require

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

NamesAnImage = Callable[[str], bool]


@dataclass
class Sheet:
    name: str
    columns: dict[str, list[Any]]
    places: list[int]  # Where a user finds each row.
    unit: str = "row"

    @classmethod
    def from_records(cls, name: str, records: Iterable[Mapping[str, Any]]) -> Self:
        records = list(records)
        keys = dict.fromkeys(key for record in records for key in record)
        columns = {str(key): [record.get(key) for record in records] for key in keys}
        return cls(name, columns, list(range(1, len(records) + 1)))

    def where(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.places[row]}"


def read_text(name: str, content: bytes, names_an_image: NamesAnImage | None) -> Sheet:
    """CSV, as spreadsheets save it."""
    try:
        text = content.decode("utf-8-sig")
        lines = [line for line in re.split(r"[\r\n]+", text) if line.strip(',;\t" ')]
        start = _first_with_an_image((re.split(r'[,;\t"]', line) for line in lines), names_an_image)
        delimiter = max(",;\t", key=lines[max(start - 1, 0)].count) if lines else ","
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=True)
        rows = dict((reader.line_num, row) for row in reader)  # noqa: C402 (the key changes as the reader goes)
    except UnicodeDecodeError as error:
        raise UserError(f"{name} is not UTF-8 text. Save it again as 'CSV UTF-8'.") from error
    except csv.Error as error:
        raise UserError(f"{name}, line {reader.line_num}: {error}. Check its quotes.") from error
    return _below_the_header(name, rows, "line", names_an_image)


def read_workbook(name: str, content: bytes, names_an_image: NamesAnImage | None) -> list[Sheet]:
    """Each of its sheets that is not empty."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        grids = {
            title: _grid(book, title, shows_merges=not name.lower().endswith(".ods")) for title in book.sheet_names
        }
    except CalamineError as error:
        raise UserError(f"Cannot read {name} ({one_line(error)}). Save it again, or as CSV.") from error
    if names_an_image:  # A sheet of notes may lie beside the labels.
        with_images = {
            title: grid
            for title, grid in grids.items()
            if any(names_an_image(cell_text(cell) or "") for row in grid for cell in row)
        }
        grids = with_images or grids
    return [
        _below_the_header(f"{name} ({title})", dict(enumerate(grid, start=1)), "row", names_an_image)
        for title, grid in grids.items()
        if grid
    ]


def _grid(book: "CalamineWorkbook", title: str, shows_merges: bool) -> list[list[Any]]:
    """A cell that is merged over several rows speaks for each of them."""
    sheet = book.get_sheet_by_name(title, load_merged_cells=shows_merges)
    grid = sheet.to_python(skip_empty_area=False)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges if shows_merges else []:
        for row in grid[top + 1 : bottom + 1]:
            row[column : column + 1] = grid[top][column : column + 1]  # An empty one may lie past the last column.
    return grid


def read_parquet(name: str, content: bytes) -> Sheet:
    import pyarrow.parquet

    try:
        return Sheet.from_records(name, pyarrow.parquet.read_table(io.BytesIO(content)).to_pylist())
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"Cannot read {name} ({one_line(error)}). Copy it again.") from error


def _first_with_an_image(rows: Iterable[list[str]], names_an_image: NamesAnImage | None) -> int:
    """Its index. If no row names an image, the header is taken to come first."""
    found = (index for index, row in enumerate(rows) if names_an_image and any(names_an_image(c.strip()) for c in row))
    return next(found, 1) if names_an_image else 1


def _below_the_header(name: str, grid: dict[int, list[Any]], unit: str, names_an_image: NamesAnImage | None) -> Sheet:
    """The header is the row before the first that names an image. Titles may stand above it."""
    texts = {place: [_as_typed(cell) for cell in row] for place, row in grid.items()}
    rows = [(place, row) for place, row in texts.items() if any(row)]
    start = _first_with_an_image((row for _, row in rows), names_an_image)
    above = [row for _, row in rows[:start]]
    require(
        above and all(sum(map(bool, row)) < 2 or row == above[-1] for row in above),
        f"{name} has no single header above its first image file. Start it with a line such as: image,label",
    )
    header = above[-1]
    titles = [title.casefold() for title in header if title]
    require(len(set(titles)) == len(titles), f"{name} has two columns of one name. Rename one.")
    body = [(place, row) for place, row in rows[start:] if row != header]
    for place, row in body:
        require(not any(row[len(header) :]), f"{name}, {unit} {place} has more cells than the header. Quote its text.")
    columns = {
        title: [row[index] if index < len(row) else "" for _, row in body]
        for index, title in enumerate(header)
        if title
    }
    return Sheet(name, columns, [place for place, _ in body], unit)


def _as_typed(cell: object) -> str:
    return cell.strip() if isinstance(cell, str) else cell_text(cell) or ""
