"""Everything that a run says once its classifier is trained."""

from typing import Any

from pu_lightning import ranks
from pu_lightning.classifier import Classifier
from pu_lightning.data.datamodule import PUDataModule
from pu_lightning.data.splits import TRAIN
from pu_lightning.errors import some_of
from pu_lightning.heads import OTHER, UNLABELED
from pu_lightning.results.counts import compare_with_truth
from pu_lightning.results.predictions import write_training_predictions
from pu_lightning.results.scores import score_split
from pu_lightning.results.tables import write_table
from pu_lightning.run_directory import RunDirectory

FEW_LABELS = 10


def write_results(
    run: RunDirectory, classifier: Classifier, data: PUDataModule, held_out: dict[str, float]
) -> dict[str, Any]:
    """Writes the model and the tables, and returns the summary."""
    if ranks.rank() == 0:
        classifier.save(run.model)
        _write_skipped(run, data)
    metrics = dict(held_out)
    for name in sorted(data.splits.keys() - {TRAIN}):
        metrics |= score_split(classifier, data, name, prefix=name)

    train, rows = data.splits[TRAIN], data.readable_rows(TRAIN)
    batches = data.loader(TRAIN, classifier.device).in_order(rows, "Predicting")
    counts = write_training_predictions(run.predictions, classifier, train.images, batches)
    summary: dict[str, Any] = {"classes": classifier.classes, "label_frequency": None, "unlabeled_counts": None}
    if classifier.head.models_labeling:
        summary |= counts.compute()
        if data.truth is not None:
            summary["truth"] = compare_with_truth(summary, data.classes, train.labels[rows], data.truth[rows])
            metrics["count_error"] = summary["truth"].pop("count_error")
    return summary | {"metrics": metrics, "warnings": data.warnings + _warnings(classifier, data)}


def _write_skipped(run: RunDirectory, data: PUDataModule) -> None:
    skipped = [
        (name, pixels.images.ids([row])[0], reason)
        for name, pixels in data.pixels.items()
        for row, reason in pixels.unreadable.items()
    ]
    if skipped:
        write_table(run.skipped, ["split", "id", "reason"], skipped)


def _warnings(classifier: Classifier, data: PUDataModule) -> list[str]:
    warnings = []
    if scarce := [name for name, count in zip(data.classes, data.outcome_counts, strict=False) if count < FEW_LABELS]:
        warnings.append(f"Under {FEW_LABELS} labels for {some_of(scarce)}: too few to trust. Label more of them.")
    if classifier.head.garbage and data.outcome_counts[UNLABELED] and not classifier.head.models_labeling:
        warnings.append(f"This head takes every unlabeled image for {OTHER}. The modified head does not.")
    return warnings
