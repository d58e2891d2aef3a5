"""The pixels or the features of a list of images, each computed once for all runs."""

import itertools
import math
import secrets
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from pu_lightning import ranks
from pu_lightning.data.decoding import Decoded, decode_chunks, decode_rows
from pu_lightning.data.images import Images
from pu_lightning.data.parallel import in_chunks, own_batches
from pu_lightning.data.shards import Shards
from pu_lightning.errors import UserError, require
from pu_lightning.model.preprocessing import Preprocessing
from pu_lightning.storage import digest
from pu_lightning.terminal import progress_bar

_STORE_VERSION = 2  # Raise it when decoding changes. A new format of runs must not cost users their cache.
_SPARE_DISK_BYTES = 2**30  # Left free, for checkpoints among other things.
_MAX_SHARD_BYTES, _MAX_SHARD_ROWS = 2**26, 4096  # A shard is built in memory, and is the most that a kill can lose.


def has_room(directory: Path, needed_bytes: int) -> bool:
    return not needed_bytes or needed_bytes + _SPARE_DISK_BYTES < shutil.disk_usage(directory).free


class Embedder(Protocol):
    feature_width: int

    def embed(self, images: Tensor) -> Tensor: ...

    def features_fingerprint(self) -> str: ...


class ImageStore:
    """Gives images by row: from the GPU if they fit there, else from disk, else decoded anew each time.

    With an embedder, it keeps their features instead of their pixels.
    """

    def __init__(
        self,
        images: Images,
        keys: np.ndarray,
        preprocessing: Preprocessing,
        directory: Path,
        embedder: Embedder | None = None,
        keep: bool = True,
    ) -> None:
        self.images, self.keys, self.preprocessing, self.embedder = images, keys, preprocessing, embedder
        self.shape = (embedder.feature_width,) if embedder else preprocessing.stored_shape
        self.dtype = np.dtype(np.float32 if embedder else np.uint8)
        decoding = (_STORE_VERSION, preprocessing.decoding)
        kind = f"features-{digest(str(decoding), embedder.features_fingerprint())}" if embedder else None
        record_bytes = math.prod(self.shape) * self.dtype.itemsize
        self.shards = Shards(directory / (kind or f"pixels-{digest(str(decoding))}"), keys, record_bytes)
        needed = len(self.shards.missing_rows()) * record_bytes
        self.is_kept = all(ranks.from_all(keep and has_room(directory, needed)))
        if not self.is_kept:  # Each image is still decoded once, to find the unreadable ones before training.
            self.shards = Shards(directory / f"readable-{digest(str(decoding))}", keys, record_bytes=0)
        self._reason_by_key: dict[int, str] = {}  # Never stored: the next run may well be able to read the image.
        self._repair_lock = threading.Lock()
        self._on_device: Tensor | None = None

    def fill(self, workers: int) -> dict[int, str]:
        """Adds what is missing. Every rank must call this. Returns the unreadable rows, with the reason for each."""
        is_missing = np.zeros(len(self.keys), bool)
        is_missing[self.shards.missing_rows()] = True
        batches = own_batches(np.flatnonzero(ranks.true_on_all(is_missing)), self.preprocessing.rows_per_batch)
        self._add(np.concatenate([np.zeros(0, int), *batches]), workers)
        for reasons in ranks.from_all(self._reason_by_key):
            self._reason_by_key |= reasons
        if not self.embedder:  # Training draws any row on any rank, and a node with a disk of its own lacks most.
            self.complete(np.arange(len(self.keys)), workers)
        ranks.wait_for_all()
        return {
            row: self._reason_by_key[int(self.keys[row])]
            for row in np.flatnonzero(self._is_unreadable(slice(None))).tolist()
        }

    def complete(self, rows: np.ndarray, workers: int) -> None:
        """Adds those of these rows that this rank cannot find."""
        if self.is_kept and not self.shards.has(rows).all():
            self.shards.refresh()
            missing = self.shards.missing_among(rows)
            self._add(missing[~self._is_unreadable(missing)], workers)

    def move_to(self, device: torch.device, rows: np.ndarray) -> None:
        """Keeps the pixels of these rows on a GPU if they take under a third of its free memory."""
        total_bytes = len(self.keys) * self.shards.record_bytes
        if device.type == "cuda" and self.is_kept and 3 * total_bytes < torch.cuda.mem_get_info(device)[0]:
            pixels = torch.empty((len(self.keys), *self.shape), dtype=torch.uint8, device=device)
            for chunk in in_chunks(rows, self._rows_per_shard):
                pixels[torch.from_numpy(chunk).to(device)] = self[chunk].to(device)
            self._on_device = pixels

    @property
    def is_on_device(self) -> bool:
        return self._on_device is not None

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        if self._on_device is not None:
            return self._on_device[torch.from_numpy(rows).to(self._on_device.device, non_blocking=True)]
        if not self.is_kept:
            decoded = self._checked(decode_rows(self.images, self.preprocessing, rows))
            self._require_readable(rows)
            return decoded.pixels
        records, is_right = self.shards.read(rows)
        if not is_right.all():  # A shard was damaged, or pruned during the run.
            with self._repair_lock:
                self.complete(rows if self.embedder else np.arange(len(self.keys)), workers=0)
                self._require_readable(rows)
                records, is_right = self.shards.read(rows)
            require(is_right.all(), f"{self.shards.directory} loses what is written to it. Change --data.cache_dir.")
        return torch.from_numpy(records.view(self.dtype).reshape(len(rows), *self.shape))

    @property
    def _rows_per_shard(self) -> int:
        """A whole number of batches."""
        batch = self.preprocessing.rows_per_batch
        return batch * max(min(_MAX_SHARD_ROWS, _MAX_SHARD_BYTES // max(self.shards.record_bytes, 1)) // batch, 1)

    def _is_unreadable(self, rows: np.ndarray | slice) -> np.ndarray:
        return np.isin(self.keys[rows], np.array(list(self._reason_by_key), np.uint64))

    def _add(self, rows: np.ndarray, workers: int) -> None:
        """Processes that do this at once share the work: each starts at a random shard, and skips the finished ones."""
        size, batch = self._rows_per_shard, self.preprocessing.rows_per_batch
        shards = in_chunks(rows, size)
        start = secrets.randbelow(max(len(shards), 1))

        def batches() -> Iterator[np.ndarray]:
            for shard in shards[start:] + shards[:start]:
                self.shards.refresh_now_and_then()
                yield from in_chunks(shard[~self.shards.has(shard)], batch)

        all_decoded = decode_chunks(self.images, self.preprocessing, batches(), workers if len(rows) > 2 * batch else 0)
        with progress_bar("Embedding" if self.embedder and self.is_kept else "Reading", len(rows), 0, "images") as bar:
            for _, shard in itertools.groupby(all_decoded, lambda part: np.searchsorted(rows, part.rows[0]) // size):
                parts = []
                try:
                    for decoded in shard:
                        parts.append(self._records_of(self._checked(decoded)))
                        bar.update(len(decoded.rows))
                finally:  # What was done before an interruption is kept.
                    if parts:
                        self.shards.add(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def _records_of(self, decoded: Decoded) -> tuple[np.ndarray, np.ndarray]:
        """The readable rows, and what to store for them."""
        is_readable = ~np.isin(decoded.rows, list(decoded.unreadable))
        if not self.is_kept:
            return decoded.rows[is_readable], np.empty((is_readable.sum(), 0), np.uint8)
        values = self.embedder.embed(decoded.pixels) if self.embedder else decoded.pixels
        return decoded.rows[is_readable], values.cpu().numpy()[is_readable]

    def _checked(self, decoded: Decoded) -> Decoded:
        """Notes the unreadable images. One that was replaced since it was hashed must not get the old one's key."""
        self._reason_by_key |= {int(self.keys[row]): reason for row, reason in decoded.unreadable.items()}
        for row in decoded.rows[decoded.keys != self.keys[decoded.rows]].tolist():
            require(row in decoded.unreadable, f"{self.images.ids([row])[0]} changed during the run. Run it again.")
        return decoded

    def _require_readable(self, rows: np.ndarray) -> None:
        for row in rows.tolist():
            if reason := self._reason_by_key.get(int(self.keys[row])):
                raise UserError(f"{self.images.ids([row])[0]} is no longer readable ({reason}). Restore it.")
