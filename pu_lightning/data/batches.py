"""Turns rows into batches for one rank, fetched ahead of their use."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from pu_lightning import ranks
from pu_lightning.data.augmentation import NUM_DRAWS
from pu_lightning.data.cache import ImageCache
from pu_lightning.data.sampling import Sampler
from pu_lightning.terminal import progress_bar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Batch(NamedTuple):
    rows: Tensor
    images: Tensor  # As in the cache: uint8 pixels, or features.
    labels: Tensor


class TrainingBatch(NamedTuple):
    rows: Tensor
    images: Tensor
    labels: Tensor
    weights: Tensor  # Of each row's loss.
    draws: Tensor  # The random numbers of its augmentation.


@dataclass(frozen=True)
class Loader:
    """Loads one rank's share of a split."""

    cache: ImageCache
    labels: np.ndarray
    threads: int
    device: torch.device

    def load(self, rows: np.ndarray) -> Batch:
        images = self.cache[rows]
        if self.device.type == "cuda" and not images.is_cuda:
            with torch.cuda.device(self.device):  # A new thread would open a context on the first GPU.
                images = images.pin_memory()
        return Batch(torch.from_numpy(rows), images, torch.from_numpy(self.labels[rows]))

    def in_order(self, rows: np.ndarray, title: str = "") -> Iterator[Batch]:
        """Ranks take consecutive stretches of whole batches, with no padding: every row is seen exactly once."""
        size = self.cache.preprocessing.rows_per_batch * (4 if self.device.type == "cuda" else 1)
        starts = np.array_split(np.arange(0, len(rows), size), ranks.world_size())[ranks.rank()]
        with progress_bar(title, len(starts), 0, "batches", shown=bool(title)) as bar:
            for batch in _prefetch(self.load, (rows[start : start + size] for start in starts), self.threads):
                yield batch
                bar.update()

    def sampled(self, sampler: Sampler, steps: range, accumulate: int, seed: int) -> Iterator[TrainingBatch]:
        """Deals each global batch out over the ranks and `accumulate` passes. Their mean loss is the whole's."""
        num_parts = ranks.world_size() * accumulate

        def parts() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
            for step in steps:
                rows, weights = sampler.at(step)
                draws = np.random.default_rng([seed, *b"augment", step]).uniform(-1, 1, (len(rows), NUM_DRAWS))
                # Rows of weight 0 fill up a batch that does not divide evenly.
                slots = np.arange(math.ceil(len(rows) / num_parts) * num_parts)
                for part in range(ranks.rank(), num_parts, ranks.world_size()):
                    mine = slots[part::num_parts]
                    filled = mine % len(rows)
                    yield rows[filled], weights[filled] * (mine < len(rows)) * num_parts, draws[filled]

        def load(part: tuple[np.ndarray, np.ndarray, np.ndarray]) -> TrainingBatch:
            rows, weights, draws = part
            return TrainingBatch(*self.load(rows), torch.from_numpy(weights).float(), torch.from_numpy(draws).float())

        return _prefetch(load, parts(), self.threads)


def _prefetch(load: Callable[[Key], Value], keys: Iterable[Key], threads: int) -> Iterator[Value]:
    """`map`, running ahead. Threads do: reading and decoding release the GIL, and they outlive Slurm's signals."""
    if not threads:
        yield from map(load, keys)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Value]] = deque()
        for key in keys:
            pending.append(pool.submit(load, key))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
