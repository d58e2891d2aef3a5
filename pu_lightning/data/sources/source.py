"""What every reader is asked, and what it answers."""

from dataclasses import dataclass
from typing import Any, Literal

from pu_lightning.data.cache import Cache
from pu_lightning.data.splits import Split

OddLabels = Literal["ask", "unlabeled", "classes"]
FOLDERS = "folders"  # As `labels`: the folders are the classes, whatever else lies beside them.
ROW_NUMBER = "row_number"  # As `id_column`: no column gives the ids.


@dataclass(frozen=True)
class Choices:
    """How to read a source that can be read in several ways. The fields are the options of the same name."""

    labels: Any = None  # A table's path or `FOLDERS`. From Python, also a DataFrame or a label for each row.
    image_column: str | None = None
    label_column: str | None = None
    id_column: str | None = None
    odd_labels: OddLabels = "ask"
    ids: Any = None  # From Python: one for each row.
    needs_labels: bool = True
    cache: Cache | None = None  # For what takes long to list.


class Source(dict[str, Split]):
    """Splits by name, and notes for the user on where the labels came from and what was left out."""

    def __init__(self, splits: dict[str, Split], *notes: str) -> None:
        super().__init__(splits)
        self.notes = list(notes)
