"""How good a classifier is, on held-out rows or on a split whose classes are known."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchmetrics import MeanMetric
from torchmetrics.classification import BinaryCalibrationError

from pu_lightning.classifier import Classifier
from pu_lightning.data.datamodule import PUDataModule
from pu_lightning.errors import some_of
from pu_lightning.heads import OTHER, UNLABELED, Head, ModifiedSoftmax
from pu_lightning.results.diagnostics import Guesses

MAX_CHARTED_CLASSES = 50


class Scores(torch.nn.Module):
    """Accuracy, top-label calibration error in 15 bins, and log loss. Keeps no more than two numbers a row."""

    def __init__(self) -> None:
        super().__init__()
        self.accuracy = MeanMetric()
        self.ece = BinaryCalibrationError(n_bins=15, validate_args=False)
        self.log_loss = MeanMetric()

    def update(self, probabilities: Tensor, truth: Tensor) -> None:
        confidence, prediction = probabilities.max(dim=1)
        self.accuracy.update(prediction == truth)
        self.ece.update(confidence.clamp(max=1 - 1e-6), (prediction == truth).float())  # 1 would get a bin of its own.
        self.log_loss.update(-probabilities[torch.arange(len(truth)), truth].clamp(min=1e-7).log())

    def compute(self, prefix: str) -> dict[str, float]:
        return {f"{prefix}/{name}": getattr(self, name).compute().item() for name in ("accuracy", "ece", "log_loss")}


def score_split(classifier: Classifier, data: PUDataModule, name: str, prefix: str) -> tuple[dict[str, float], Guesses]:
    """A class that the classifier was not taught counts as garbage."""
    split, device = data.splits[name], classifier.device
    if unknown := sorted(set(split.classes) - {*classifier.known_classes, OTHER}):
        data.warnings.append(f"No training label is {some_of(unknown)}: scored as {OTHER} in the {prefix} split.")
    truth, rows = split.relabeled(classifier.known_classes).labels, data.readable_rows(name)
    scores, guesses = Scores().to(device), Guesses(device)
    for batch in data.loader(name, device).in_order(rows[truth[rows] != UNLABELED], "Scoring"):
        probabilities = F.pad(classifier.infer(batch.images).softmax(dim=1), (0, int(not classifier.head.garbage)))
        for tally in (scores, guesses):
            tally.update(probabilities, torch.as_tensor(truth[batch.rows.numpy()], device=device))
    return scores.compute(prefix), guesses


def score_held_out(
    classifier: Classifier, batches: Iterable[tuple[Tensor, Tensor]], weights: np.ndarray
) -> dict[str, float]:
    """Scores logits against labels, not true classes. `weights` says how many rows one of each outcome stands for."""
    device, head = classifier.device, classifier.head
    weight_of = torch.tensor(weights, dtype=torch.float32, device=device)
    loss, label_accuracy, outcomes = MeanMetric().to(device), MeanMetric().to(device), Scores().to(device)
    for logits, labels in batches:
        loss.update(head(logits, labels), weight_of[labels])
        label_accuracy.update(logits.argmax(dim=1) == labels, weight_of[labels] * (labels != UNLABELED))
        outcomes.update(_outcomes_as_sampled(head, logits, weight_of), labels % len(weights))
    return {
        "held_out/loss": loss.compute().item(),
        "held_out/label_accuracy": label_accuracy.compute().item(),
        "held_out/outcome_ece": outcomes.ece.compute().item(),
    }


def diagnose_held_out(
    classifier: Classifier, batches: Iterable[tuple[Tensor, Tensor]], weights: np.ndarray
) -> tuple[Guesses, Guesses]:
    """Guesses at the outcome of every row, and at the class of the labeled ones."""
    outcomes, classes = Guesses(classifier.device), Guesses(classifier.device)
    weight_of = torch.tensor(weights, dtype=torch.float32, device=classifier.device)
    for logits, labels in batches:
        outcomes.update(_outcomes_as_sampled(classifier.head, logits, weight_of), labels % len(weights))
        classes.update(logits.softmax(dim=1)[labels != UNLABELED], labels[labels != UNLABELED])
    return outcomes, classes


def _outcomes_as_sampled(head: Head, logits: Tensor, weight_of: Tensor) -> Tensor:
    """p(s | x) in a sample that holds a different share of each outcome."""
    return F.normalize(head.outcome_probabilities(logits) / weight_of.clamp(min=1), p=1)


def describe_head(classifier: Classifier) -> dict[str, float]:
    """What the head has learned about each class, as far as charts can show it."""
    head, charted = classifier.head, classifier.known_classes[:MAX_CHARTED_CLASSES]
    if not isinstance(head, ModifiedSoftmax):
        return {}
    curves = {"head_label_frequency": head.label_frequency()}
    if head.floor:
        curves["floor"] = head.wrong_label_rate()
    return {
        f"{curve}/{name}": value
        for curve, values in curves.items()
        for name, value in zip(charted, values.tolist(), strict=False)
    }
