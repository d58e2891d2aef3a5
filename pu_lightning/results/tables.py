"""The CSV files that users get."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from pu_lightning.recipes.evidence import MAX_LISTED_CLASSES, TOP_CLASSES
from pu_lightning.storage import atomic_write

_TOP_COLUMNS = [f"top{place}{suffix}" for place in range(1, TOP_CLASSES + 1) for suffix in ("", "_p")]


def as_text(cell: str) -> str:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def as_written(cell: str) -> str:
    """What a reader finds in the file."""
    return as_text(cell).encode(errors="backslashreplace").decode()


def csv_bytes(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with atomic_write(path) as file:
        file.write(csv_bytes([header, *([as_text(c) if isinstance(c, str) else c for c in row] for row in rows)]))


class PredictionColumns:
    """p(y | x) as columns: the prediction, its confidence, and each class's probability or the top few."""

    def __init__(self, classes: list[str]) -> None:
        self.names = np.array([as_text(name) for name in classes], dtype=object)
        self.lists_all = len(classes) <= MAX_LISTED_CLASSES
        per_class = [f"p_{name}" for name in classes]
        self.header = ["prediction", "confidence", *(per_class if self.lists_all else _TOP_COLUMNS)]

    def columns(self, likeliest: np.ndarray, probabilities: np.ndarray) -> list[list[str] | list[float]]:
        """Takes each row's `num_likeliest` classes, and their probabilities."""
        prediction = self.named(likeliest[:, 0], probabilities[:, 0])
        if self.lists_all:
            by_class = np.take_along_axis(probabilities, likeliest.argsort(axis=1), axis=1)
            return [*prediction, *map(_rounded, by_class.T)]
        places = map(self.named, likeliest.T, probabilities.T)
        return [*prediction, *(column for place in places for column in place)]

    def named(self, classes: np.ndarray, probabilities: np.ndarray) -> list[list[str] | list[float]]:
        return [self.names[classes].tolist(), _rounded(probabilities)]


def holds_only_predictions(path: Path) -> bool:
    """Whether a table is as `predict` left it. With a new column or a corrected prediction, it is someone's work."""
    try:
        with path.open(newline="", encoding="utf-8") as file:
            rows = csv.DictReader(file)
            header = list(rows.fieldnames or [])
            classes = [name.removeprefix("p_") for name in header[3:]]
            if header == ["id", "prediction", "confidence", *_TOP_COLUMNS]:
                return all(row["prediction"] == row["top1"] for row in rows)
            if len(classes) < 2 or header != ["id", *PredictionColumns(classes).header]:
                return False
            column_of = {as_text(name): f"p_{name}" for name in classes}
            return all(None not in row and row[column_of[row["prediction"]]] == row["confidence"] for row in rows)
    except (UnicodeDecodeError, csv.Error, KeyError):
        return False


def _rounded(values: np.ndarray) -> list[float]:
    return values.astype(float).round(6).tolist()
