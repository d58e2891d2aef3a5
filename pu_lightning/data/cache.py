"""The cache folder, through which a run opens its images."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pu_lightning import ranks
from pu_lightning.data import parts
from pu_lightning.data.images import Images, SomeImages
from pu_lightning.data.keys import image_keys
from pu_lightning.data.loader import Loader
from pu_lightning.data.parallel import default_workers
from pu_lightning.data.splits import Split
from pu_lightning.data.store import Embedder, ImageStore
from pu_lightning.errors import UserError, require, some_of
from pu_lightning.model.preprocessing import Preprocessing
from pu_lightning.storage import digest
from pu_lightning.terminal import Warnings

DEFAULT_CACHE_DIR = "~/.cache/pu_lightning"
MAX_UNREADABLE_SHARE = 0.01
_VERDICTS_VERSION = "3"  # Raise it when the trial or the test for garbage changes.


class Cache:
    def __init__(
        self, directory: str | Path = DEFAULT_CACHE_DIR, keep: bool = True, workers: int | None = None
    ) -> None:
        """Without `keep`, images are decoded each time that they are needed."""
        self.directory, self.keep = Path(os.path.expandvars(directory)).expanduser(), keep
        self.workers = default_workers() if workers is None else workers
        self.warnings = Warnings()
        self.skipped: dict[tuple[str, str], str] = {}  # Why an image is not used, by its split and id.
        self.parts_dir: Path | None = None  # A run's own folder for the parts of its long passes.
        self._keys: dict[Images, np.ndarray] = {}

    def private_folder(self, name: str) -> Path:
        with self._explaining_failure():
            (self.directory / name).mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.directory / name

    def keys(self, images: Images) -> np.ndarray:
        if isinstance(images, SomeImages):
            return self.keys(images.images)[images.rows]
        if images not in self._keys:
            with self._explaining_failure():
                self._keys[images] = image_keys(images, self.directory / "keys", self.workers)
        return self._keys[images]

    def remembered(self, about: Iterable[Any], compute: Callable[[], list[float]]) -> list[float]:
        """Figures that take seconds to find. `about` is all that they depend on. Every rank must call this."""
        path = self.directory / "verdicts" / f"{digest(_VERDICTS_VERSION, *about)}.npz"
        kept = ranks.from_first(parts.recall(path))  # All must agree on whether to compute.
        return (kept or parts.keep(path, {"figures": np.array(compute())}, contested=True))["figures"].tolist()

    def open(
        self,
        name: str,
        split: Split,
        preprocessing: Preprocessing,
        device: torch.device,
        embedder: Embedder | None = None,
    ) -> Loader:
        """Decodes, and embeds, the images that no run has met yet. Every rank must call this."""
        images, (loader, unreadable) = split.images, self._filled(split, preprocessing, device, embedder)
        if self.keep and not (preprocessing.embedding_width or loader.store.is_kept):
            self.warnings.add(f"The {name} images do not fit in {self.directory}, so they are decoded on the fly.")
        if ids := images.ids(unreadable):
            self.skipped |= {(name, id): reason for id, reason in zip(ids, unreadable.values(), strict=True)}
            examples = some_of((f"{id} ({self.skipped[name, id]})" for id in ids), limit=3)
            found = f"Cannot read {len(ids):,} of the {name} images: {examples}."
            require(
                len(images) < 100 or len(ids) <= MAX_UNREADABLE_SHARE * len(images),
                f"{found} That is over {MAX_UNREADABLE_SHARE:.0%}. Repair or remove them, and run this again.",
            )
            self.warnings.add(f"{found} They are skipped, and listed in skipped.csv.")
        return loader

    def open_sample(
        self, sample: Split, preprocessing: Preprocessing, device: torch.device, embedder: Embedder
    ) -> Loader:
        """Leaves it to the whole split to report what cannot be read."""
        return self._filled(sample, preprocessing, device, embedder)[0]

    def _filled(
        self, split: Split, preprocessing: Preprocessing, device: torch.device, embedder: Embedder | None
    ) -> tuple[Loader, dict[int, str]]:
        images, keep = split.images, self.keep and not preprocessing.embedding_width  # Those need no decoding.
        with self._explaining_failure():
            store = ImageStore(images, self.keys(images), preprocessing, self.directory, embedder, keep)
            unreadable = store.fill(self.workers)
        rows = np.delete(np.arange(len(images)), list(unreadable))
        return Loader(split, rows, store, device, self.workers, self.parts_dir), unreadable

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(
                f"Cannot write the cache in {self.directory}: {error.strerror}. Change --data.cache_dir."
            ) from error
