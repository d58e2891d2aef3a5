"""What a source's images are like, from a sample of them."""

import os
import statistics
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np
from xxhash import xxh3_64_intdigest

from pu_lightning.data.decoding import reason_for, within_our_limit
from pu_lightning.data.images import ids_in_chunks
from pu_lightning.data.splits import Split
from pu_lightning.errors import UserError, require
from pu_lightning.heads import UNLABELED
from pu_lightning.model.contrast import Range, common_range, kind_of, range_of
from pu_lightning.model.pictures import BandsError, open_picture
from pu_lightning.model.preprocessing import is_embedding

_SAMPLE_SIZE = 64  # Of the labeled images, and again of the pile, which may come from elsewhere.
_STRAY_SHARE = 0.03  # So few images of another size or kind do not decide.


@dataclass(frozen=True)
class Appearance:
    size: int  # The longer side of the larger images, which must keep their detail.
    grey: bool = False
    bands: list[int] | None = None
    value_ranges: dict[str, Range] = field(default_factory=dict)  # For each kind of image with over 8 bits.
    embedding_width: int | None = None  # If they are no images at all.

    @classmethod
    def of(cls, split: Split, bands: list[int] | None = None) -> Self:
        images, sizes, ranges, failures = split.images, [], defaultdict(list), {}
        for rows in _samples(split):
            sides, raws = [], images.read(rows)
            if widths := [len(raw) for raw in raws if is_embedding(raw) and len(raw)]:
                return cls(0, embedding_width=statistics.mode(widths))
            for name, raw in zip(images.ids(rows), raws, strict=True):
                try:
                    picture = within_our_limit(partial(open_picture, raw, bands))
                except Exception as error:  # Decoding deals with the images that cannot be read.
                    failures[name] = error
                    continue
                sides.append(max(picture.shape[:2] if isinstance(picture, np.ndarray) else picture.size))
                if isinstance(picture, np.ndarray) and (found := range_of(picture)):
                    ranges[kind_of(picture)].append(found)
            _require_clear_bands(failures, rows, split)
            sizes += [np.quantile(sides, 1 - _STRAY_SHARE, method="higher")] if sides else []
        for name, failure in failures.items():
            require(sizes, f"Cannot read {name} ({reason_for(failure)}), or any other sampled image. Check the files.")
        value_ranges = {kind: common_range(found) for kind, found in sorted(ranges.items())}
        return cls(int(max(sizes)), images.grey or len(bands or []) == 1, bands, value_ranges)


def _samples(split: Split) -> list[list[int]]:
    """Picked by a hash of the file's name, so moving or adding a few images hardly changes the samples."""
    names = (name.rpartition("/")[2] for ids in ids_in_chunks(split.images) for name in ids)
    order = np.fromiter(map(xxh3_64_intdigest, map(os.fsencode, names)), np.uint64, len(split.labels))
    groups = (np.flatnonzero(split.labels != UNLABELED), np.flatnonzero(split.labels == UNLABELED))
    return [sorted(rows[order[rows].argsort(kind="stable")[:_SAMPLE_SIZE]].tolist()) for rows in groups if len(rows)]


def _require_clear_bands(failures: dict[str, Exception], rows: list[int], split: Split) -> None:
    unclear = [name for name in split.images.ids(rows) if isinstance(failures.get(name), BandsError)]
    if len(unclear) > max(_STRAY_SHARE * len(rows), 1):
        raise UserError(f"Cannot show {unclear[0]} and others like it: {reason_for(failures[unclear[0]])}.")
