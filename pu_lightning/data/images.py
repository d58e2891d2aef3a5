"""Images that can be fetched by row, without being decoded."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from pu_lightning.model.pictures import RawImage

NO_STAMP = 0
_IDS_AT_ONCE = 65_536


class Images(Protocol):
    grey: bool  # True only if that is certain without decoding.

    def __len__(self) -> int: ...

    def ids(self, rows: Iterable[int]) -> list[str]: ...

    def read(self, rows: Sequence[int]) -> Sequence[RawImage]: ...

    def stamps(self, rows: np.ndarray) -> np.ndarray:
        """A uint64 for each row that changes if its image does, or `NO_STAMP` where only reading it can tell."""


def ids_in_chunks(images: Images) -> Iterator[list[str]]:
    """Millions of them at once would take gigabytes."""
    for start in range(0, len(images), _IDS_AT_ONCE):
        yield images.ids(range(start, min(start + _IDS_AT_ONCE, len(images))))


class ArrayImages:
    """An image in each row or, if the array has two dimensions, an embedding."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.pixels = pixels
        self.grey = pixels.ndim == 3

    def __len__(self) -> int:
        return len(self.pixels)

    def ids(self, rows: Iterable[int]) -> list[str]:
        return [str(row) for row in rows]

    def read(self, rows: Sequence[int]) -> Sequence[RawImage]:
        return [self.pixels[row] for row in rows]

    def stamps(self, rows: np.ndarray) -> np.ndarray:
        return np.full(len(rows), NO_STAMP, np.uint64)


class ListedImages:
    """Paths, images or embeddings from a caller."""

    grey = False

    def __init__(self, items: Sequence[RawImage]) -> None:
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    def ids(self, rows: Iterable[int]) -> list[str]:
        return [str(self.items[row] if isinstance(self.items[row], str | Path) else row) for row in rows]

    def read(self, rows: Sequence[int]) -> Sequence[RawImage]:
        return [self.items[row] for row in rows]

    def stamps(self, rows: np.ndarray) -> np.ndarray:
        return np.full(len(rows), NO_STAMP, np.uint64)


class NamedImages:
    """`images` under the user's own ids."""

    def __init__(self, images: Images, names: Sequence[str]) -> None:
        self.images, self.names, self.grey = images, names, images.grey

    def __len__(self) -> int:
        return len(self.images)

    def ids(self, rows: Iterable[int]) -> list[str]:
        return [self.names[row] for row in rows]

    def read(self, rows: Sequence[int]) -> Sequence[RawImage]:
        return self.images.read(rows)

    def stamps(self, rows: np.ndarray) -> np.ndarray:
        return self.images.stamps(rows)


class SomeImages:
    """Chosen rows of `images`, under the ids that they had there."""

    def __init__(self, images: Images, rows: np.ndarray) -> None:
        self.images, self.rows, self.grey = images, rows, images.grey

    def __len__(self) -> int:
        return len(self.rows)

    def ids(self, rows: Iterable[int]) -> list[str]:
        return self.images.ids(self.rows[list(rows)].tolist())

    def read(self, rows: Sequence[int]) -> Sequence[RawImage]:
        return self.images.read(self.rows[list(rows)].tolist())

    def stamps(self, rows: np.ndarray) -> np.ndarray:
        return self.images.stamps(self.rows[rows])


class ImagesWithPile:
    """The rows of `images`, followed by those of a separate pile."""

    def __init__(self, images: Images, pile: Images) -> None:
        self.images, self.pile = images, pile
        self.grey = images.grey and pile.grey

    def __len__(self) -> int:
        return len(self.images) + len(self.pile)

    def ids(self, rows: Iterable[int]) -> list[str]:
        first, rows = len(self.images), list(rows)
        own = iter(self.images.ids([row for row in rows if row < first]))
        piled = iter(self.pile.ids([row - first for row in rows if row >= first]))
        return [next(own) if row < first else f"unlabeled:{next(piled)}" for row in rows]

    def read(self, rows: Sequence[int]) -> Sequence[RawImage]:
        first = len(self.images)
        own = iter(self.images.read([row for row in rows if row < first]))
        piled = iter(self.pile.read([row - first for row in rows if row >= first]))
        return [next(own if row < first else piled) for row in rows]

    def stamps(self, rows: np.ndarray) -> np.ndarray:
        first, stamps = len(self.images), np.empty(len(rows), np.uint64)
        stamps[rows < first] = self.images.stamps(rows[rows < first])
        stamps[rows >= first] = self.pile.stamps(rows[rows >= first] - first)
        return stamps
