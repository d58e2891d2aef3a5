"""Training, review and prediction from Python."""

import json
import os
import signal
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image

from pu_lightning import interruptions
from pu_lightning.data.decoding import decode_all
from pu_lightning.data.images import Images, ListedImages
from pu_lightning.data.parallel import default_workers
from pu_lightning.data.sources.files import IMAGE_SUFFIXES
from pu_lightning.data.sources.objects import as_raw
from pu_lightning.data.sources.reading import read_images
from pu_lightning.errors import UserError
from pu_lightning.model.classifier import NOTHING_LEARNED, Classifier, best_device

if TYPE_CHECKING:
    from pu_lightning.run.finished import FinishedRun
    from pu_lightning.run.reviewing import Review

_NAMES = (str, os.PathLike, type(None))


@dataclass(frozen=True)
class Run:
    path: Path
    summary: dict[str, Any]  # As in summary.json.
    objects: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)  # What it was given in memory.


def fit(
    source: Any,
    run_dir: str | Path | None = None,
    *,
    labels: Any = None,
    ids: Any = None,
    unlabeled: Any = None,
    answers: str | Path | list[str | Path] | None = None,
    **options: Any,
) -> Run:
    """The `fit` command. Options are as in a config file, such as `model={"frozen": True}` or `config="a.yaml"`.

    `source` and `unlabeled` are each a path, an array, a list, a DataFrame, or a Hugging Face or torch data set.
    `labels` is a table for a folder, or else a label for each row, as `ids` is a name for each.
    `answers` are files that `review` wrote.
    """
    from pu_lightning.run import fitting  # Prediction does without Lightning.
    from pu_lightning.run.config import Config

    data = {**options.pop("data", {}), "source": source}
    given = {"labels": labels, "ids": ids, "unlabeled": unlabeled, "answers": answers}
    data |= {name: value for name, value in given.items() if value is not None}
    in_memory = [name for name in ("source", "labels", "ids", "unlabeled") if not isinstance(data.get(name), _NAMES)]
    objects = {name: data.pop(name) for name in in_memory}
    data.setdefault("source", f"<{type(source).__name__}>")
    args = [f"--config={options.pop('config')}"] if "config" in options else []
    args += [f"--config={json.dumps({**options, 'data': data}, default=_as_option)}"]
    config = Config.parse([*args, f"--run_dir={run_dir}"] if run_dir else args, objects=objects)
    try:
        with interruptions.listening():
            return Run(config.run.path, fitting.fit(config), objects)
    except interruptions.Interrupted as interruption:
        if interruption.signum == signal.SIGINT:
            raise KeyboardInterrupt from None
        raise


def review(
    run: Run | str | Path,
    output: str | Path,
    *,
    audit: int | None = None,
    next: int | None = None,
    suspects: int | None = None,
    source: str | Path | None = None,
) -> "Review":
    """The `review` command. Returns the paths of its `table` and its `page`, and a `description`."""
    from pu_lightning.run import reviewing

    reviewing.check_review(Path(output), [audit, next, suspects])
    return reviewing.review(_finished(run, source), Path(output), audit, next, suspects)


def sort(
    run: Run | str | Path,
    output: str | Path,
    *,
    copy: bool = False,
    confidence: float | None = None,
    source: str | Path | None = None,
) -> dict[str, int]:
    """The `sort` command. Returns the number of images in each folder."""
    from pu_lightning.run import sorting

    confidence = sorting.USUAL_CONFIDENCE if confidence is None else confidence
    sorting.check_sorting(Path(output), confidence)
    return sorting.sort(_finished(run, source), Path(output), copy, confidence)


def status(*runs: Run | str | Path) -> str:
    """The tables that the `status` command prints."""
    from pu_lightning.commands.status import describe

    return describe([run.path if isinstance(run, Run) else Path(run) for run in runs or ["runs"]])


def _finished(run: Run | str | Path, source: str | Path | None) -> "FinishedRun":
    from pu_lightning.run.finished import FinishedRun

    return FinishedRun(run.path, source, run.objects) if isinstance(run, Run) else FinishedRun(run, source)


def _as_option(value: object) -> Any:
    """A run stores its options, so each must be something that a config file can say."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, type):
        return f"{value.__module__}.{value.__qualname__}"
    name = type(value).__name__
    raise UserError(
        f"A config cannot hold a {name} object. Give it as {{'class_path': '{name}', 'init_args': {{...}}}}."
    )


@dataclass(frozen=True)
class Predictions:
    classes: list[str]
    probabilities: np.ndarray  # p(y | x), with a row per image and a column per class.
    ids: list[str]

    @property
    def names(self) -> list[str]:
        """Each image's likeliest class."""
        return [self.classes[index] for index in self.probabilities.argmax(axis=1)]


class Model:
    def __init__(self, classifier: Classifier) -> None:
        self.classifier, self.classes = classifier, classifier.classes

    def predict(self, images: Any) -> Predictions:
        """Takes a path or a PIL image, a list of them, or any source. Raises `UserError` if one cannot be read."""
        items = [images] if isinstance(images, Image.Image) or _names_an_image(images) else images
        if isinstance(items, list | tuple):
            listed: Images = ListedImages([as_raw(item) for item in items])
        else:
            listed, _ = read_images(items)
        batches = [torch.empty(0, len(self.classes))]
        for _, pixels, _, unreadable in decode_all(listed, self.classifier.preprocessing, default_workers()):
            for row, reason in unreadable.items():
                raise UserError(f"Cannot read {listed.ids([row])[0]} ({reason}). Repair it, or leave it out.")
            batches.append(self.classifier.infer(pixels).softmax(dim=1).cpu())
        return Predictions(self.classes, torch.cat(batches).numpy(), listed.ids(range(len(listed))))


def _names_an_image(value: object) -> bool:
    return isinstance(value, str | Path) and str(value).lower().endswith(IMAGE_SUFFIXES)


def load(path: str | Path, device: str | torch.device | None = None) -> Model:
    """Opens a run directory or its `model/` folder, on the GPU if there is one. Runs no code from it."""
    classifier = Classifier.load(path).to(device or best_device())
    if classifier.learned_nothing:
        warnings.warn(NOTHING_LEARNED, stacklevel=2)
    return Model(classifier)
