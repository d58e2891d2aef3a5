"""How good a classifier is: on held-out outcomes, or on a split whose classes are known."""

from typing import Any, NamedTuple

import numpy as np

from pu_lightning import ranks
from pu_lightning.data.cache import Cache
from pu_lightning.data.splits import Split
from pu_lightning.errors import some_of
from pu_lightning.heads import OTHER, UNLABELED
from pu_lightning.model.classifier import Classifier
from pu_lightning.recipes.evidence import Evidence
from pu_lightning.results.calibration import calibration_error, confusion, reliability

HELD_OUT = "held_out"
_GUESS = np.dtype([("class", np.int64), ("confidence", np.float32), ("p_of_truth", np.float32)])


class Scores(NamedTuple):
    metrics: dict[str, float]
    diagnostics: dict[str, Any]


def score_held_out(evidence: Evidence) -> Scores:
    """Against labels, not true classes."""
    is_held_out = evidence.table["held_out_weight"] > 0
    table, labels = evidence.table[is_held_out], evidence.labels[is_held_out]
    weights, guesses, is_labeled = table["held_out_weight"].astype(float), table["held_out_guess"], labels != UNLABELED
    points = reliability(table["outcome_confidence"], table["outcome_is_right"])
    metrics = {
        "loss": np.average(table["held_out_loss"], weights=weights).item(),
        "label_accuracy": np.average(guesses == labels, weights=weights * is_labeled).item(),
        "outcome_ece": calibration_error(points),
    }
    return _scores(HELD_OUT, metrics, points, confusion(guesses[is_labeled], labels[is_labeled], evidence.classes))


def score_split(classifier: Classifier, cache: Cache, name: str, split: Split, reuse_features: bool) -> Scores:
    """A class that the classifier was not taught counts as garbage. Only the first rank gets the whole answer.

    Features are worth storing only for a backbone that other runs share.
    """
    if unknown := sorted(set(split.classes) - {*classifier.known_classes, OTHER}):
        cache.warnings.add(f"No training label is {some_of(unknown)}: scored as {OTHER} in the {name} split.")
    embedder = classifier if reuse_features else None
    loader = cache.open(name, split, classifier.preprocessing, classifier.device, embedder)
    truth = split.relabeled(classifier.known_classes).labels
    rows = loader.rows[truth[loader.rows] != UNLABELED]
    guesses = np.zeros(len(truth), _GUESS)
    for batch in loader.in_order(rows, "Scoring"):
        guesses[batch.rows] = guesses_from(
            classifier.infer(batch.images).softmax(dim=1).cpu().numpy(), truth[batch.rows]
        )
    ranks.merge_on_first(guesses)
    return score_guesses(name, guesses[rows], truth[rows], [*classifier.known_classes, OTHER])


def guesses_from(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """All that scoring needs, in three numbers a row."""
    with_garbage = np.pad(probabilities, [(0, 0), (0, 1)])  # A classifier without that class gives it no chance.
    columns = [probabilities.argmax(axis=1), probabilities.max(axis=1), with_garbage[np.arange(len(truth)), truth]]
    return np.rec.fromarrays(columns, dtype=_GUESS)


def score_guesses(split: str, guesses: np.ndarray, truth: np.ndarray, classes: list[str]) -> Scores:
    is_right = guesses["class"] == truth
    points = reliability(guesses["confidence"], is_right)
    metrics = {
        "accuracy": is_right.mean().item(),
        "ece": calibration_error(points),
        "log_loss": -np.log(guesses["p_of_truth"].clip(min=1e-7)).mean(dtype=float).item(),
    }
    return _scores(split, metrics, points, confusion(guesses["class"], truth, classes))


def compare_with_truth(
    frequencies: dict[str, float], evidence: Evidence, training_classes: np.ndarray
) -> tuple[dict[str, Any], float]:
    """A simulation's true frequencies and counts, and the mean relative error of `frequencies`."""
    known, truth = len(frequencies), training_classes[evidence.rows]
    pile = np.bincount(truth[evidence.in_pile], minlength=known + 1)
    true_frequency = 1 - pile[:known] / np.bincount(truth, minlength=known)[:known]
    error = np.abs(np.array(list(frequencies.values())) / np.maximum(true_frequency, 1e-9) - 1).mean().item()
    return {
        "label_frequency": dict(zip(frequencies, true_frequency.tolist(), strict=True)),
        "unlabeled_counts": dict(zip(evidence.classes, pile.tolist(), strict=False)),
    }, error


def _scores(split: str, metrics: dict[str, float], points: list[dict[str, float]], confused: dict[str, Any]) -> Scores:
    named = {f"{split}/{name}": value for name, value in metrics.items()}
    return Scores(named, {"split": split, "reliability": points, "confusion": confused})
