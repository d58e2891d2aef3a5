"""A finished run beside its images, for `review` and `sort`."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pu_lightning.errors import UserError, require
from pu_lightning.results.tables import as_written
from pu_lightning.run.config import Config
from pu_lightning.run.directory import RunDirectory
from pu_lightning.storage import digest, read_json


class FinishedRun:
    def __init__(
        self, path: str | Path, source: str | Path | None = None, objects: dict[str, Any] | None = None
    ) -> None:
        """`source` is for images that have moved, and `objects` are what the run was given in memory."""
        self.run = run = RunDirectory(path)
        require(run.summary.is_file(), f"{run.path} holds no finished run. Give the directory that `fit` wrote.")
        self.summary, moved = read_json(run.summary), [f"--data.source={source}"] if source else []
        self.settings = Config.parse([f"--config={run.config}", *moved], objects=objects).settings
        self.cache = self.settings.open_cache()
        train = self.settings.read_data(self.cache, with_its_answers=False)[0]
        self.split, self.keys = train, self.cache.keys(train.images)
        is_the_same = run.record().get("images", digest(self.keys)) == digest(self.keys)  # Format 1 has no record.
        require(
            is_the_same, f"The images have changed since {run.path} was fitted. Fit them again, in a new --run_dir."
        )
        ids = train.images.ids(range(len(self.keys)))
        self._row_of_id = {as_written(id): row for row, id in enumerate(ids)}
        self._class_named = {as_written(name): index for index, name in enumerate(self.summary["classes"])}

        columns = [("row", int), ("guess", int), ("confidence", float), ("in_pile", bool), ("is_answered", bool)]
        self.predictions = np.fromiter(self._predictions(), columns)

    @property
    def pile(self) -> np.ndarray:
        return self.predictions[self.predictions["in_pile"]]

    def suspects(self) -> Iterator[tuple[int, str, float]]:
        """The row, the label and `p_wrong`, likeliest wrong first."""
        for row, line in self._lines(self.run.suspects):
            yield row, self.summary["classes"][self._class_named[line["given_label"]]], float(line["p_wrong"])

    def _predictions(self) -> Iterator[tuple[int, int, float, bool, bool]]:
        # A plain head's best guess is (other) for the whole pile.
        guess, p = ("best_guess", "best_guess_p") if self.summary["unlabeled_counts"] else ("prediction", "confidence")
        for row, line in self._lines(self.run.predictions):
            try:
                answer = line.get("answer")
                guessed = self._class_named[answer or line[guess]], 1.0 if answer else float(line[p])
                yield row, *guessed, not line["given_label"], bool(answer)
            except (KeyError, TypeError, ValueError) as error:
                raise self._edited(self.run.predictions) from error

    def _lines(self, path: Path) -> Iterator[tuple[int, dict[str, str]]]:
        with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
            for line in csv.DictReader(file):
                if line.get("id") not in self._row_of_id:
                    raise self._edited(path)
                yield self._row_of_id[line["id"]], line

    def _edited(self, path: Path) -> UserError:
        return UserError(f"{path} was edited, or its images were renamed. Fit them again, in a new --run_dir.")
