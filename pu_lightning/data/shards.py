"""Records of one size by 64-bit key, in a folder that any number of processes fill and read without locks.

A shard is a file that is written whole, renamed into place and never changed. It holds its keys, and then a record and
a checksum for each. It is named after its keys, so two processes that do the same work leave one file.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from pu_lightning.storage import atomic_write, digest

_KEY_BYTES = _CHECKSUM_BYTES = 8
_NOWHERE = -1
_SHARE_FOR_LISTING = 0.02  # Of the time.


class Shards:
    """Looks up a fixed list of keys, by their row in it. Rows with the same key share a record."""

    def __init__(self, directory: Path, keys: np.ndarray, record_bytes: int) -> None:
        self.directory, self.keys, self.record_bytes = directory, keys, record_bytes
        self._distinct, self._first_rows, self._place_of_row = np.unique(keys, return_index=True, return_inverse=True)
        # For each distinct key: the shard that has it, as an index into `_names`, and where its record starts.
        self._shard_at = np.full(len(self._distinct), _NOWHERE, np.int32)
        self._offset_at = np.zeros(len(self._distinct), np.int64)
        self._names: list[str] = []
        self._seen: set[str] = set()
        self.refresh()

    def refresh(self) -> None:
        """Takes in the shards that have appeared since."""
        started = time.monotonic()
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # The originals may be private.
        new = set(os.listdir(self.directory)) - self._seen  # noqa: PTH208 (strings are faster)
        self._listable_at = started + (time.monotonic() - started) / _SHARE_FOR_LISTING
        for name in sorted(new):
            if name.endswith(".shard"):
                self._take_in(name)

    def refresh_now_and_then(self) -> None:
        """Listing the folder ahead of each new shard would cost the square of their number."""
        if time.monotonic() >= self._listable_at:
            self.refresh()

    def has(self, rows: np.ndarray) -> np.ndarray:
        return self._shard_at[self._place_of_row[rows]] != _NOWHERE

    def missing_rows(self) -> np.ndarray:
        """In order, and only the first of those that share a key."""
        return np.sort(self._first_rows[self._shard_at == _NOWHERE])

    def missing_among(self, rows: np.ndarray) -> np.ndarray:
        """Likewise."""
        return np.unique(self._first_rows[self._place_of_row[rows[~self.has(rows)]]])

    def add(self, rows: np.ndarray, records: np.ndarray) -> None:
        """Writes one shard."""
        if not len(rows):
            return
        keys, name = self.keys[rows], _name_of(self.keys[rows])
        as_bytes = np.ascontiguousarray(records).view(np.uint8).reshape(len(rows), self.record_bytes)
        with atomic_write(self.directory / name, contested=True) as file:
            file.write(keys.data)
            file.write(np.hstack([as_bytes, _checksums(as_bytes, keys)[:, None].view(np.uint8)]).data)
        self._take_in(name)

    def read(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bytes of each row, and whether they are right. A shard that fails is deleted, and its rows go missing."""
        records = np.empty((len(rows), self.record_bytes), np.uint8)
        checksums = np.zeros((len(rows), _CHECKSUM_BYTES), np.uint8)
        places = self._place_of_row[rows]
        shards, offsets = self._shard_at[places], self._offset_at[places].tolist()
        for shard, positions in _positions_by_shard(shards):
            # Read rather than mapped: a map of a file that someone cuts short would kill this process.
            with suppress(OSError), (self.directory / self._names[shard]).open("rb", buffering=0) as file:
                for at in positions:
                    os.preadv(file.fileno(), [records[at].data, checksums[at].data], offsets[at])
        is_right = (shards != _NOWHERE) & (checksums.view(np.uint64)[:, 0] == _checksums(records, self.keys[rows]))
        for shard in set(shards[~is_right].tolist()) - {_NOWHERE}:
            self._shard_at[self._shard_at == shard] = _NOWHERE
            self._delete(self._names[shard])
        return records, is_right

    def _take_in(self, name: str) -> None:
        path, stride = self.directory / name, self.record_bytes + _CHECKSUM_BYTES
        try:
            keys = np.fromfile(path, np.uint64, count=path.stat().st_size // (_KEY_BYTES + stride))
        except OSError:  # Pruned this very moment, or another user's.
            return
        if _name_of(keys) != name:
            self._delete(name)
            return
        self._seen.add(name)
        slots = np.flatnonzero(self._is_missing(keys))
        if len(slots):
            places = np.searchsorted(self._distinct, keys[slots])
            self._names.append(name)
            self._offset_at[places] = keys.nbytes + slots * stride
            self._shard_at[places] = len(self._names) - 1
            with suppress(OSError):
                os.utime(path)  # So that pruning by age spares what is in use.

    def _is_missing(self, keys: np.ndarray) -> np.ndarray:
        """Which of these keys are looked for, and not found yet."""
        if not len(self._distinct):
            return np.zeros(len(keys), bool)
        places = np.searchsorted(self._distinct, keys).clip(max=len(self._distinct) - 1)
        return (self._distinct[places] == keys) & (self._shard_at[places] == _NOWHERE)

    def _delete(self, name: str) -> None:
        self._seen.discard(name)
        with suppress(OSError):
            (self.directory / name).unlink()


def _name_of(keys: np.ndarray) -> str:
    return f"{digest(keys)}.shard"


def _checksums(records: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Seeded with the key, so that a whole record in the wrong place fails too."""
    return np.fromiter(map(xxh3_64_intdigest, records, keys.tolist()), np.uint64, len(keys))


def _positions_by_shard(shards: np.ndarray) -> Iterator[tuple[int, list[int]]]:
    order = np.argsort(shards, kind="stable")
    distinct, starts = np.unique(shards[order], return_index=True)
    for shard, positions in zip(distinct.tolist(), np.split(order, starts[1:]), strict=False):
        if shard != _NOWHERE:
            yield shard, positions.tolist()
