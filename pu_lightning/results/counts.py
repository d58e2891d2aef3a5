"""How often each class was labeled, how many of it hide in the pile, and how far to trust that."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pu_lightning import ranks
from pu_lightning.classifier import Classifier
from pu_lightning.data.batches import Batch
from pu_lightning.frozen.crossfit import CrossFit
from pu_lightning.frozen.members import FOLDS
from pu_lightning.heads import UNLABELED

_Z_90 = 1.645
# The weights of the two errors in an interval. benchmarks/coverage.py measures what they cover.
_SAMPLING, _AMBIGUITY = 0.8, 0.35


class Counts:
    """Adds up p(y | x, s). That is far closer to the truth than the head's own label frequencies."""

    def __init__(self, classifier: Classifier) -> None:
        self.classes, self.known = classifier.classes, slice(len(classifier.known_classes))
        self._sums = torch.zeros(3, len(self.classes), dtype=torch.float64, device=classifier.device)

    def update(self, posterior: Tensor, labels: Tensor) -> None:
        is_unlabeled, posterior = (labels == UNLABELED).double(), posterior.double()
        self._sums += torch.stack(
            [(1 - is_unlabeled) @ posterior, is_unlabeled @ posterior, is_unlabeled @ (posterior * (1 - posterior))]
        )

    def sums(self) -> np.ndarray:
        """By class: the labeled rows, the unlabeled ones, and the unlabeled ones that could be something else."""
        return ranks.add_up(self._sums.clone()).cpu().numpy()

    def compute(self, second_opinion: "Counts | None" = None) -> dict[str, Any]:
        """Each interval reaches around the second opinion too."""
        labeled, pile, ambiguous = self.sums()
        size = np.maximum(labeled + pile, 1e-9)[self.known]
        frequency = labeled[self.known] / size
        # A class's size is its labels over its label frequency, which that many labels fix only so well.
        sampling = size * np.sqrt((1 - frequency) / np.maximum(labeled[self.known], 1))
        sampling = np.append(sampling, np.linalg.norm(sampling))[: len(pile)]  # Garbage is what the others leave.
        margin = _Z_90 * np.hypot(_SAMPLING * sampling, _AMBIGUITY * ambiguous)
        opinions = np.stack([pile, second_opinion.sums()[1] if second_opinion else pile])
        bounds = np.clip([opinions.min(axis=0) - margin, opinions.max(axis=0) + margin], 0, pile.sum())
        estimates = zip(self.classes, *np.round([pile, *bounds], 1).tolist(), strict=True)
        return {
            "label_frequency": dict(zip(self.classes[self.known], frequency.tolist(), strict=True)),
            "unlabeled_counts": {name: {"estimate": n, "low": low, "high": high} for name, n, low, high in estimates},
        }


def count_out_of_fold(
    cross_fit: CrossFit, classifier: Classifier, batches: Iterable[Batch]
) -> tuple[dict[str, Any], np.ndarray]:
    """The counts, and by class how far the folds' counts spread, as a share of its size."""
    counts, if_open, *by_fold = (Counts(classifier) for _ in range(2 + FOLDS))
    blend, open_blend = cross_fit.blend, cross_fit.open_blend
    for rows, images, labels in batches:
        logits, labels = cross_fit.member_logits(classifier.embed(images)), labels.to(classifier.device)
        held_out = cross_fit.own_fold(logits, rows.numpy())
        counts.update(blend.head.posterior(blend(held_out), labels), labels)
        if_open.update(open_blend.head.posterior(open_blend(held_out), labels), labels)
        for fold, own in zip(by_fold, blend(logits), strict=True):
            fold.update(blend.head.posterior(own, labels), labels)
    sizes = np.stack([fold.sums()[:2].sum(axis=0) for fold in by_fold])
    return counts.compute(if_open), sizes.std(axis=0, ddof=1) / np.maximum(sizes.mean(axis=0), 1)


def compare_with_truth(
    frequencies: dict[str, float], classes: Sequence[str], labels: np.ndarray, truth: np.ndarray
) -> tuple[dict[str, Any], float]:
    """A simulation's true frequencies and counts, and the mean relative error of `frequencies`."""
    known = len(frequencies)
    pile = np.bincount(truth[labels == UNLABELED], minlength=known + 1)
    true_frequency = 1 - pile[:known] / np.bincount(truth, minlength=known)[:known]
    error = np.abs(np.array(list(frequencies.values())) / np.maximum(true_frequency, 1e-9) - 1).mean().item()
    return {
        "label_frequency": dict(zip(frequencies, true_frequency.tolist(), strict=True)),
        "unlabeled_counts": dict(zip(classes, pile.tolist(), strict=False)),
    }, error
