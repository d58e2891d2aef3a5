"""Everything that a run says once its classifier is trained."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from pu_lightning import ranks
from pu_lightning.classifier import Classifier
from pu_lightning.data.datamodule import PUDataModule
from pu_lightning.data.splits import TEST, TRAIN, VALIDATION
from pu_lightning.frozen.crossfit import CrossFit
from pu_lightning.heads import OTHER
from pu_lightning.results.caveats import caveats
from pu_lightning.results.counts import compare_with_truth, count_out_of_fold
from pu_lightning.results.predictions import write_training_predictions
from pu_lightning.results.scores import diagnose_held_out, score_split
from pu_lightning.results.suspects import write_suspects
from pu_lightning.results.tables import write_table
from pu_lightning.run_directory import RunDirectory


@dataclass
class Trained:
    classifier: Classifier
    held_out: dict[str, float]
    held_out_logits: Callable[[], Iterable[tuple[Tensor, Tensor]]]  # With their labels.
    held_out_weights: np.ndarray
    embedder: Classifier  # The network that has memorised least.
    cross_fit: CrossFit | None
    is_closed: bool
    steps: int
    images_per_second: float


def write_results(run: RunDirectory, trained: Trained, data: PUDataModule) -> dict[str, Any]:
    """Writes the model and the tables, and returns the summary."""
    classifier, cross_fit = trained.classifier, trained.cross_fit
    if ranks.rank() == 0:
        classifier.save(run.model)
        _write_skipped(run, data)
    metrics, diagnostics = _score(trained, data)
    wrong_labels = write_suspects(run.suspects, trained.embedder, data, cross_fit, trained.steps)

    train, rows, loader = data.splits[TRAIN], data.readable_rows(TRAIN), data.loader(TRAIN, classifier.device)
    counts = write_training_predictions(run.predictions, classifier, train.images, loader.in_order(rows, "Predicting"))
    summary: dict[str, Any] = {"classes": classifier.classes, "label_frequency": None, "unlabeled_counts": None}
    fold_spread = None
    if classifier.head.models_labeling:
        if cross_fit:
            counted, fold_spread = count_out_of_fold(cross_fit, classifier, loader.in_order(rows, "Counting"))
        summary |= counted if cross_fit else counts.compute()
        if data.truth is not None:
            summary["truth"], metrics["count_error"] = compare_with_truth(
                summary["label_frequency"], classifier.classes, train.labels[rows], data.truth[rows]
            )
    closed = trained.is_closed and classifier.head.garbage
    warnings = [*data.warnings, *caveats(summary, classifier.head, data.outcome_counts, fold_spread, closed)]
    return summary | {
        "labels": dict(zip(data.classes, data.outcome_counts.tolist(), strict=False)),
        "wrong_labels": round(wrong_labels, 1),
        "metrics": metrics,
        "images_per_second": trained.images_per_second,
        "warnings": warnings,
        "diagnostics": diagnostics,
    }


def _score(trained: Trained, data: PUDataModule) -> tuple[dict[str, float], dict[str, Any]]:
    """The metrics of every split, and the diagnostics of the test split or the next best thing."""
    metrics, diagnosed = dict(trained.held_out), "held_out"
    for name in (name for name in (VALIDATION, TEST) if name in data.splits):
        scores, guesses = score_split(trained.classifier, data, name, prefix=name)
        metrics, diagnosed, confidences = metrics | scores, name, guesses
    if diagnosed == "held_out":
        confidences, guesses = diagnose_held_out(trained.embedder, trained.held_out_logits(), trained.held_out_weights)
    confusion = guesses.confusion([*data.classes, OTHER])
    return metrics, {"split": diagnosed, "reliability": confidences.reliability(), "confusion": confusion}


def _write_skipped(run: RunDirectory, data: PUDataModule) -> None:
    skipped = [
        (name, cache.images.ids([row])[0], reason)
        for name, cache in data.caches.items()
        for row, reason in cache.unreadable.items()
    ]
    if skipped:
        write_table(run.skipped, ["split", "id", "reason"], skipped)
