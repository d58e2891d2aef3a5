"""Where a run keeps its files, and who may write there."""

import fcntl
import itertools
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from pu_lightning.errors import UserError, require, some_of
from pu_lightning.storage import RUN_MARKER, read_json, write_json


class RunDirectory:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.marker = self.path / RUN_MARKER
        self.config = self.path / "config.yaml"
        self.summary = self.path / "summary.json"  # Written last: it marks a finished run.
        self.metrics = self.path / "metrics.csv"
        self.predictions = self.path / "predictions.csv"
        self.suspects = self.path / "suspects.csv"
        self.report = self.path / "report.html"
        self.skipped = self.path / "skipped.csv"
        self.model = self.path / "model"
        self.checkpoint = self.path / "checkpoints" / "last.ckpt"
        self.parts = self.path / ".parts"  # Of long passes over the images, until the run has finished.
        self.labeled_keys = self.path / "labeled_keys.npy"  # So that `test` can leave those images out.
        self.submitted_config = self.path / "submitted.yaml"
        self.job = self.path / "job.json"  # Apart from the record, which the job itself may be writing.
        self._lock = self.path / ".lock"

    @classmethod
    def around(cls, model: str | Path) -> "RunDirectory":
        """Takes a run directory, or its model/ folder."""
        run = cls(model)
        return run if run.marker.exists() else cls(run.path.parent)

    def seen_keys(self) -> np.ndarray:
        """Of the images whose label or answer the model has learned from."""
        return np.load(self.labeled_keys) if self.labeled_keys.exists() else np.empty(0, np.uint64)

    def files(self) -> list[Path]:
        return [path for path in vars(self).values() if path not in (self.path, self._lock)]

    def next_round(self) -> Path:
        """A free name beside this one: day2 after day1, and photos-2 after photos."""
        match = re.fullmatch(r"(.*\D|)(\d{1,3})", self.path.name)
        stem, number = (match[1], int(match[2])) if match else (f"{self.path.name}-", 1)
        names = (self.path.with_name(f"{stem}{later}") for later in itertools.count(number + 1))
        return next(path for path in names if not path.exists())

    def has_progress(self) -> bool:
        return self.marker.exists() and (self.checkpoint.exists() or self.summary.exists())

    def record(self) -> dict[str, Any]:
        return read_json(self.marker) if self.marker.exists() else {}

    def note(self, **facts: Any) -> None:
        """Adds to the record. The first note fixes the run's id, under which W&B knows all of its attempts."""
        write_json(self.marker, {"id": secrets.token_hex(6), **self.record(), **facts}, contested=True)

    def check_is_ours(self) -> None:
        require(not self.path.is_file(), f"{self.path} is a file. Choose another --run_dir.")
        in_the_way = [] if self.marker.exists() else [path.name for path in self.files() if path.exists()]
        require(not in_the_way, f"{self.path} is no run, but holds {some_of(in_the_way)}. Choose another --run_dir.")

    def is_in_use(self) -> bool:
        try:
            with self._lock.open("rb") as file:
                return not _try_to_lock(file, fcntl.LOCK_SH)
        except OSError:  # It has never been locked, or there is no telling.
            return False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes out. The system lifts the lock when its holder dies, however that happens."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            file = self._lock.open("ab")
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error.strerror}. Choose another --run_dir.") from error
        with file:
            deadline = time.monotonic() + 2  # Long enough to outwait `is_in_use`.
            while not _try_to_lock(file, fcntl.LOCK_EX):
                in_time = time.monotonic() < deadline
                require(in_time, f"Another process is using {self.path}. Wait, or choose another --run_dir.")
                time.sleep(0.05)
            try:
                yield
            finally:
                _try_to_lock(file, fcntl.LOCK_UN)  # Closing would leave it with any process forked since.


def _try_to_lock(file: IO[bytes], kind: int) -> bool:
    """Only a lock that someone else holds stands in the way. Some cluster file systems have no locks at all."""
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
