"""Exact copies of an image. They would count twice, and pass for unseen images in a test."""

import numpy as np

from pu_lightning.data.cache import Cache
from pu_lightning.data.splits import TRAIN, Split
from pu_lightning.errors import require
from pu_lightning.heads import UNLABELED


def first_of_each(keys: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each row, the one that stands for it: the first labeled copy, or else the first.

    Copies with different labels all stand for themselves. There is no telling which is right.
    """
    order = np.lexsort([labels == UNLABELED, keys])
    _, starts, groups = np.unique(keys[order], return_index=True, return_inverse=True)
    first = np.empty(len(keys), np.int64)
    first[order] = order[starts][groups]
    is_labeled = labels != UNLABELED
    is_disputed = np.isin(first, first[is_labeled & (labels != labels[first])])
    return np.where(is_labeled & is_disputed, np.arange(len(keys)), first)


def distinct_training_rows(train: Split, cache: Cache) -> np.ndarray:
    """Says how many are copies, and lists them among the cache's skipped images."""
    keys, labels = cache.keys(train.images), train.labels_with_negatives
    first = first_of_each(keys, labels)
    is_copy = first != np.arange(len(keys))
    originals = (f"a copy of {name}" for name in train.images.ids(first[is_copy].tolist()))
    _skip(cache, TRAIN, train, is_copy, list(originals), "are copies of others, and count once")
    kept, labeled = np.flatnonzero(~is_copy), np.flatnonzero(~is_copy & (labels != UNLABELED))
    if disputed := len(labeled) - np.count_nonzero(np.unique(keys[labeled], return_counts=True)[1] == 1):
        cache.warnings.add(f"{disputed:,} labeled images are copies of each other, with different labels.")
    require(
        not is_copy.any() or np.bincount(labels[labeled]).max() > 1,
        "Nothing can be learned: the labeled images of each class are all copies of one. Label different images.",
    )
    return kept


def unseen_rows(name: str, split: Split, seen: np.ndarray, cache: Cache) -> np.ndarray:
    """Those of a test split that are fair to score, given the keys of the images that training saw."""
    keys = cache.keys(split.images)
    was_seen, is_copy = np.isin(keys, seen), first_of_each(keys, split.labels) != np.arange(len(keys))
    for rows, reason, remark in [
        (was_seen, "a copy of a training image", "are copies of training images, and are not scored"),
        (is_copy & ~was_seen, f"a copy of another {name} image", "are copies of others, and count once"),
    ]:
        _skip(cache, name, split, rows, [reason] * rows.sum(), remark)
    return np.flatnonzero(~was_seen & ~is_copy)


def _skip(cache: Cache, name: str, split: Split, is_skipped: np.ndarray, reasons: list[str], remark: str) -> None:
    ids = split.images.ids(np.flatnonzero(is_skipped).tolist())
    cache.skipped |= {(name, id): reason for id, reason in zip(ids, reasons, strict=True)}
    if ids:
        cache.warnings.add(f"{len(ids):,} of the {name} images {remark}.")
