"""Names each image by a hash of its content, which outlives moving, renaming and relabeling."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from xxhash import xxh3_64_intdigest

from pu_lightning import ranks
from pu_lightning.data.images import NO_STAMP, Images, SomeImages
from pu_lightning.data.parallel import in_chunks, in_processes
from pu_lightning.data.shards import Shards
from pu_lightning.model.pictures import RawImage
from pu_lightning.terminal import progress_bar

_SETTLING_SECONDS = 2  # File systems keep coarse times: a file this new could change again and keep its stamp.
_ROWS_PER_TASK, _ROWS_PER_SHARD = 512, 65_536


def file_stamp(path: str) -> int:
    """The time of the last change of status also moves when a tool such as `cp -p` sets the modification time back."""
    try:
        stat = os.stat(path)  # noqa: PTH116 (strings are several times faster)
    except OSError:
        return NO_STAMP
    if time.time() - stat.st_ctime < _SETTLING_SECONDS:
        return NO_STAMP
    return xxh3_64_intdigest(os.fsencode(f"{path} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"))


def with_content(raw: RawImage) -> RawImage:
    """Reads a file's bytes. One that cannot be read stays a path."""
    if isinstance(raw, str | Path):
        with suppress(OSError), open(raw, "rb", buffering=0) as file:  # noqa: PTH123
            return file.readall()
    return raw


def key_of(raw: RawImage) -> int:
    """Takes what `with_content` returns."""
    if isinstance(raw, bytes):
        return xxh3_64_intdigest(raw)
    if isinstance(raw, np.ndarray):
        return xxh3_64_intdigest(raw.tobytes(), xxh3_64_intdigest(f"{raw.shape} {raw.dtype.str}".encode()))
    if isinstance(raw, Image.Image):
        with suppress(OSError):  # Decoding says what is wrong with it.
            about = (raw.mode, raw.size, raw.getpalette(), raw.info.get("exif"), raw.info.get("transparency"))
            return xxh3_64_intdigest(raw.tobytes(), xxh3_64_intdigest(str(about).encode()))
    return xxh3_64_intdigest(os.fsencode(str(raw)))


def image_keys(images: Images, directory: Path, workers: int) -> np.ndarray:
    """Reads only the images whose stamp is not on record in `directory`. The ranks share the work."""

    def keys_of(tasks: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [_keys_on_record(SomeImages(images, np.concatenate(tasks)), directory, workers)] if tasks else []

    found = ranks.share_out(keys_of, in_chunks(np.arange(len(images)), _ROWS_PER_TASK))
    return np.concatenate([np.zeros(0, np.uint64), *found])


def stamps_or_keys(images: Images, rows: np.ndarray) -> np.ndarray:
    """A number for each row that changes if its image does."""
    marks = images.stamps(rows)
    for places in in_chunks(np.flatnonzero(marks == NO_STAMP), _ROWS_PER_TASK):
        marks[places] = _hash_rows(images, rows[places])[0]
    return marks


def _keys_on_record(images: Images, directory: Path, workers: int) -> np.ndarray:
    chunks = in_chunks(np.arange(len(images)), _ROWS_PER_SHARD)
    stamps, keys = np.concatenate([images.stamps(rows) for rows in chunks]), np.zeros(len(images), np.uint64)
    record = Shards(directory, stamps, record_bytes=keys.itemsize)
    with progress_bar("Identifying", len(images), 0, "images") as bar:
        for rows in chunks:
            remembered, is_known = record.read(rows)
            keys[rows] = remembered.view(np.uint64)[:, 0]
            bar.update(int(is_known.sum()))
            tasks, lasting = in_chunks(rows[~is_known], _ROWS_PER_TASK), [rows[:0]]
            hashed = in_processes(partial(_hash_rows, images), tasks, workers if len(tasks) > 2 else 0)
            for task, (found, was_read) in zip(tasks, hashed, strict=True):
                keys[task] = found
                lasting.append(task[was_read & (stamps[task] != NO_STAMP)])
                bar.update(len(task))
            record.add(np.concatenate(lasting), keys[np.concatenate(lasting)])
    return keys


def _hash_rows(images: Images, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The keys, and whether each image could be read."""
    keys, was_read = np.zeros(len(rows), np.uint64), np.zeros(len(rows), bool)
    for position, raw in enumerate(map(with_content, images.read(rows.tolist()))):
        keys[position], was_read[position] = key_of(raw), not isinstance(raw, str | Path)
    return keys, was_read
