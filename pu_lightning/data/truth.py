"""Sets apart what only scoring may see. No recipe imports this, or is handed what it returns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pu_lightning.data.cache import Cache
from pu_lightning.data.copies import distinct_training_rows, unseen_rows
from pu_lightning.data.simulation import Simulation
from pu_lightning.data.splits import TRAIN, Split


@dataclass(frozen=True)
class Truth:
    splits: dict[str, Split]  # Validation and test.
    training_classes: np.ndarray | None  # The true class of each training row, which only a simulation knows.


def set_truth_apart(
    splits: dict[str, Split], simulation: Simulation | None, seed: int, look_at: Callable[[Split], np.ndarray]
) -> tuple[Split, Truth]:
    """Returns the training split, as a recipe may see it, and all else."""
    training_classes = None
    if simulation:
        splits, training_classes = simulation.apply(splits, seed, look_at)
    return splits[TRAIN], Truth({name: split for name, split in splits.items() if name != TRAIN}, training_classes)


def without_copies(train: Split, truth: Truth, cache: Cache) -> tuple[Split, Truth]:
    rows, seen, classes = distinct_training_rows(train, cache), cache.keys(train.images), truth.training_classes
    splits = {name: split.take(unseen_rows(name, split, seen, cache)) for name, split in truth.splits.items()}
    return train.take(rows), Truth(splits, None if classes is None else classes[rows])
