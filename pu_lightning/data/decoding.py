"""Decodes many images in parallel, and finds the ones that cannot be read."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, UnidentifiedImageError
from torch import Tensor

from pu_lightning.data.images import Images
from pu_lightning.data.keys import key_of, with_content
from pu_lightning.data.parallel import in_chunks, in_processes
from pu_lightning.errors import one_line, require
from pu_lightning.model.pictures import BandsError
from pu_lightning.model.preprocessing import Preprocessing

MAX_PIXELS = 250_000_000  # Above Pillow's own limit, which the photos of some phones exceed.
_TOO_LARGE = f"over the limit of {MAX_PIXELS:,} pixels"
_LIMIT_LOCK = threading.Lock()


class Decoded(NamedTuple):
    rows: np.ndarray
    pixels: Tensor  # Black where an image is unreadable.
    keys: np.ndarray  # Of the very bytes that were decoded.
    unreadable: dict[int, str]  # The reason, by row.


def decode_rows(images: Images, preprocessing: Preprocessing, rows: np.ndarray) -> Decoded:
    pixels = np.zeros((len(rows), *preprocessing.stored_shape), preprocessing.stored_dtype)
    keys, unreadable = np.zeros(len(rows), np.uint64), {}
    for position, raw in enumerate(map(with_content, images.read(rows.tolist()))):
        keys[position], row = key_of(raw), int(rows[position])
        try:
            pixels[position] = within_our_limit(partial(preprocessing.decode, raw))
        except Exception as error:  # Each format's decoder fails in its own way.
            unreadable[row] = reason_for(error)
    return Decoded(rows, torch.from_numpy(pixels), keys, unreadable)


def decode_chunks(
    images: Images, preprocessing: Preprocessing, chunks: Iterable[np.ndarray], workers: int
) -> Iterator[Decoded]:
    for decoded in in_processes(partial(decode_rows, images, preprocessing), chunks, workers):
        for row, reason in decoded.unreadable.items():
            require(reason != _TOO_LARGE, f"The image {images.ids([row])[0]} is {reason}. Shrink or remove it.")
        yield decoded


def decode_all(images: Images, preprocessing: Preprocessing, workers: int) -> Iterator[Decoded]:
    """In order, a few megabytes at a time."""
    chunks = in_chunks(np.arange(len(images)), preprocessing.rows_per_batch)
    return decode_chunks(images, preprocessing, chunks, workers if len(chunks) > 2 else 0)


def reason_for(error: Exception) -> str:
    """Why an image cannot be read."""
    if isinstance(error, Image.DecompressionBombError):
        return _TOO_LARGE
    if isinstance(error, BandsError):
        return f"{error}. Choose one, or three for red, green and blue, as in --data.bands '[1, 2, 3]'"
    if isinstance(error, UnidentifiedImageError):
        return "not an image in any known format"
    return error.strerror if isinstance(error, OSError) and error.strerror else one_line(error)


def within_our_limit[Result](read: Callable[[], Result]) -> Result:
    """Pillow's limit is the whole program's, so it is moved only for an image that needs it, and then put back."""
    with suppress(Image.DecompressionBombError):
        return read()
    with _LIMIT_LOCK:
        before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2  # Pillow refuses at twice its limit.
        try:
            return read()
        finally:
            Image.MAX_IMAGE_PIXELS = before
