"""Sources that are one array: NumPy files, IDX files as MNIST and its relatives ship, and scikit-learn's digits."""

import gzip
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from pu_lightning.data.images import ArrayImages
from pu_lightning.data.sources.exports import read_sheets
from pu_lightning.data.sources.labels import choose_column
from pu_lightning.data.sources.objects import array_images
from pu_lightning.data.sources.rows import read_rows
from pu_lightning.data.sources.source import Choices, Source
from pu_lightning.data.splits import TEST, TRAIN, Split
from pu_lightning.errors import UserError, require

_IDX_PREFIXES = {TRAIN: "train", TEST: "t10k"}


def read_digits(choices: Choices) -> Source:
    """1,797 handwritten digits of 8 × 8 px. A fixed, random fifth is the test split."""
    from sklearn.datasets import load_digits  # Slow to import.

    _require_no_table(choices)
    digits = load_digits()
    pixels = (digits.images * (255 / 16)).round().astype(np.uint8)
    is_test = np.random.RandomState(0).permutation(len(pixels)) % 5 == 0
    parts = {TRAIN: ~is_test, TEST: is_test}
    return Source({name: _split(pixels[rows], digits.target[rows]) for name, rows in parts.items()})


def read_numpy(path: Path, choices: Choices) -> Source:
    """The labels and ids are other arrays of an .npz file, or a file with a row for each row."""
    loaded = _load_numpy(path)
    arrays = loaded if isinstance(loaded, dict) else {"image": loaded}
    wide = [name for name, array in arrays.items() if array.ndim > 1]
    require(wide, f"{path} has no array of embeddings or images. Save one of shape (rows, features).")
    array = arrays[choose_column("image", choices.image_column, wide)]
    columns = {name: column.tolist() for name, column in arrays.items() if column.shape == (len(array),)}
    if isinstance(choices.labels, str):
        table, choices = Path(choices.labels).expanduser(), replace(choices, labels=None)
        if table.suffix == ".npy":
            columns = {"label": np.asarray(_load_numpy(table)).tolist()}
        else:
            columns = read_sheets(str(table), table.read_bytes())[0].columns
        rows = max(map(len, columns.values()), default=0)
        require(
            rows == len(array),
            f"{table} has {rows:,} rows and {path} has {len(array):,}. Give each a row, with -1 if it has no label.",
        )
        path = table
    return read_rows(array_images(array), columns, choices, str(path))


def _load_numpy(path: Path) -> np.ndarray | dict[str, np.ndarray]:
    try:
        loaded = np.load(path, mmap_mode="r")
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"Cannot read {path} ({error}). Save plain numbers or strings with numpy.") from error


def _require_no_table(choices: Choices) -> None:
    require(choices.labels is None, "This source has labels of its own. Remove data.labels.")


def holds_idx(directory: Path) -> bool:
    return _find(directory, "train-images") is not None


def read_idx(directory: Path, choices: Choices) -> Source:
    _require_no_table(choices)
    splits = {}
    for split, prefix in _IDX_PREFIXES.items():
        if image_file := _find(directory, f"{prefix}-images"):
            label_file = _find(directory, f"{prefix}-labels")
            if label_file is None:
                raise UserError(f"{image_file} has no labels. Put {prefix}-labels-idx1-ubyte.gz beside it.")
            pixels, labels = _read_array(image_file), _read_array(label_file)
            require(len(pixels) == len(labels), f"{image_file} and {label_file} differ in length. Copy them again.")
            splits[split] = _split(pixels, labels)
    return Source(splits)


def _find(directory: Path, stem: str) -> Path | None:
    return min((path for path in directory.glob(f"{stem}?idx?-ubyte*") if path.is_file()), default=None)


def _read_array(path: Path) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape.tolist())
    except (gzip.BadGzipFile, zlib.error, EOFError, IndexError, ValueError) as error:
        raise UserError(f"{path} is not a whole IDX file of bytes ({error}). Copy it again.") from error


def _split(pixels: np.ndarray, labels: np.ndarray) -> Split:
    return Split.from_names(ArrayImages(pixels), [str(label) for label in labels.tolist()])
