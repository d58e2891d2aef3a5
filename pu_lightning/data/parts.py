"""A long pass over images goes in parts, whose results outlive a requeue."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from pu_lightning.storage import atomic_write

BATCHES_PER_PART = 256
Arrays = dict[str, np.ndarray]


def remembered(path: Path | None, compute: Callable[[], Arrays], contested: bool = False) -> Arrays:
    """What `compute` gave an earlier attempt, or else what it gives now. The name must say all that it depends on."""
    if path is None:
        return compute()
    return recall(path) or keep(path, compute(), contested)


def recall(path: Path) -> Arrays | None:
    """None if the file is missing or damaged."""
    with suppress(OSError, ValueError, EOFError, BadZipFile), np.load(path) as saved:
        return dict(saved)
    return None


def keep(path: Path, arrays: Arrays, contested: bool = False) -> Arrays:
    with atomic_write(path, contested) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]
    return arrays


def from_bytes(content: bytes) -> np.ndarray:
    return np.frombuffer(content, np.uint8)
