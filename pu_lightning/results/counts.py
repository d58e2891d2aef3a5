"""How often each class was labeled, and how many of it hide in the pile."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pu_lightning import ranks
from pu_lightning.heads import UNLABELED

_Z_90 = 1.645


class Counts:
    """Adds up p(y | x, s). That is far closer to the truth than the head's own label frequencies."""

    def __init__(self, classes: list[str], num_labels: int, device: torch.device) -> None:
        self.classes, self.num_labels = classes, num_labels
        self.sums = torch.zeros(2, len(classes), dtype=torch.float64, device=device)

    def update(self, posterior: Tensor, labels: Tensor) -> None:
        self.sums.index_add_(0, (labels == UNLABELED).long(), posterior.double())

    def compute(self) -> dict[str, Any]:
        labeled, pile = ranks.add_up(self.sums.clone()).cpu().numpy()
        known = slice(self.num_labels)
        frequency = labeled[known] / np.maximum(labeled + pile, 1e-9)[known]
        # A class's size is its labels over its label frequency, so it is as uncertain as that many labels make it.
        spread = (labeled + pile)[known] * np.sqrt((1 - frequency) / np.maximum(labeled[known], 1))
        spread = np.append(spread, np.linalg.norm(spread))[: len(pile)]
        low, high = (np.clip(pile + side * _Z_90 * spread, 0, pile.sum()) for side in (-1, 1))
        return {
            "label_frequency": dict(zip(self.classes[known], frequency.tolist(), strict=True)),
            "unlabeled_counts": {
                name: {"estimate": round(pile[k], 1), "low": round(low[k], 1), "high": round(high[k], 1)}
                for k, name in enumerate(self.classes)
            },
        }


def compare_with_truth(counted: dict[str, Any], classes: list[str], labels: np.ndarray, truth: np.ndarray) -> Any:
    """Scores the counts of a simulation."""
    sizes = np.bincount(truth, minlength=len(classes) + 1)
    pile = np.bincount(truth[labels == UNLABELED], minlength=len(classes) + 1)
    frequency = 1 - pile[:-1] / sizes[:-1]
    estimate = np.array([counted["label_frequency"][name] for name in classes])
    return {
        "label_frequency": dict(zip(classes, frequency.tolist(), strict=True)),
        "unlabeled_counts": dict(zip(counted["unlabeled_counts"], pile.tolist(), strict=False)),
        "count_error": np.abs(estimate / frequency - 1).mean().item(),
    }
