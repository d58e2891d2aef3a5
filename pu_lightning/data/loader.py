"""Turns rows of a split into batches for one rank, fetched ahead of their use."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from pu_lightning import ranks
from pu_lightning.data.augmentation import NUM_DRAWS
from pu_lightning.data.parallel import in_threads, own_batches
from pu_lightning.data.parts import BATCHES_PER_PART, Arrays, remembered
from pu_lightning.data.sampling import Sampler
from pu_lightning.data.splits import Split
from pu_lightning.data.store import ImageStore
from pu_lightning.storage import digest
from pu_lightning.terminal import progress_bar


class Loaded(NamedTuple):
    rows: np.ndarray
    images: Tensor  # As in the store: uint8 pixels, or features.
    labels: Tensor


class Drawn(NamedTuple):
    """One rank's part of a training step."""

    rows: np.ndarray
    weights: np.ndarray  # Of each row's loss.
    draws: np.ndarray  # The random numbers of its augmentation.


@dataclass(frozen=True)
class Loader:
    split: Split
    rows: np.ndarray  # Those that can be read.
    store: ImageStore
    device: torch.device
    workers: int
    parts_dir: Path | None = None  # Where a long pass keeps what it has done.

    @property
    def threads(self) -> int:
        """A CPU has no idle time in which to read the store ahead."""
        return 0 if self.store.is_on_device or (self.store.is_kept and self.device.type != "cuda") else self.workers

    @property
    def rows_per_batch(self) -> int:
        return self.store.preprocessing.rows_per_batch * (4 if self.device.type == "cuda" else 1)

    def load(self, rows: np.ndarray) -> Loaded:
        images = self.store[rows]
        if self.device.type == "cuda" and not images.is_cuda:
            with torch.cuda.device(self.device):  # A new thread would open a context on the first GPU.
                images = images.pin_memory()
        return Loaded(rows, images, torch.from_numpy(self.split.labels[rows]))

    def in_order(self, rows: np.ndarray, title: str = "") -> Iterator[Loaded]:
        """This rank's stretch of `rows`, with their labels on the device."""
        batches = own_batches(rows, self.rows_per_batch)
        with progress_bar(title, sum(map(len, batches)), 0, "images", shown=bool(title)) as bar:
            yield from self._loaded(batches, bar)

    def in_parts(
        self, rows: np.ndarray, title: str, work: Callable[[Iterator[Loaded]], Arrays], weights: Callable[[], str]
    ) -> Iterator[tuple[np.ndarray, Arrays]]:
        """Like `in_order`, but `work` turns many batches into a result, which a requeued job finds again.

        `weights` gives a fingerprint of all that `work` depends on, besides the images and what is said about them.
        """
        batches = own_batches(rows, self.rows_per_batch)
        parts = [batches[start : start + BATCHES_PER_PART] for start in range(0, len(batches), BATCHES_PER_PART)]
        folder = self.parts_dir / digest(title, weights()) if self.parts_dir and len(parts) > 1 else None
        with progress_bar(title, sum(map(len, batches)), 0, "images") as bar:
            for part in parts:
                own, done = np.concatenate(part), bar.n
                about = (own, self.store.keys[own], self.split.labels[own], self.split.answers[own].tobytes())
                path = folder and folder / f"{digest(*about)}.npz"
                yield own, remembered(path, partial(work, self._loaded(part, bar)))
                bar.update(done + len(own) - bar.n)

    def _loaded(self, batches: list[np.ndarray], bar: tqdm) -> Iterator[Loaded]:
        if batches:
            self.store.complete(np.concatenate(batches), self.workers)
        for rows, images, labels in in_threads(self.load, batches, self.threads):
            yield Loaded(rows, images, labels.to(self.device))
            bar.update(len(rows))


def deal(sampler: Sampler, steps: range, accumulate: int, seed: int) -> Iterator[Drawn]:
    """Deals each global batch out over the ranks and `accumulate` passes. Their mean loss is the whole's."""
    num_parts = ranks.world_size() * accumulate
    for step in steps:
        rows, weights = sampler.at(step)
        draws = np.random.default_rng([seed, *b"augment", step]).uniform(-1, 1, (len(rows), NUM_DRAWS))
        # Rows of weight 0 fill up a batch that does not divide evenly.
        slots = np.arange(math.ceil(len(rows) / num_parts) * num_parts)
        for part in range(ranks.rank(), num_parts, ranks.world_size()):
            mine = slots[part::num_parts]
            filled = mine % len(rows)
            yield Drawn(rows[filled], weights[filled] * (mine < len(rows)) * num_parts, draws[filled])
