"""Where a classifier goes wrong: its reliability diagram and its confusions."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import CatMetric

BINS = 15
MAX_CONFUSED_CLASSES = 20


class Guesses:
    """Each row's likeliest class, its probability and the right answer, from all ranks."""

    def __init__(self, device: torch.device) -> None:
        self.values = CatMetric().to(device)
        self.values.update(torch.zeros(3, device=device) - 1)  # A rank may get no rows, and must still take part.

    def update(self, probabilities: Tensor, truth: Tensor) -> None:
        self.values.update(torch.stack([*probabilities.max(dim=1), truth], dim=1).flatten())

    def reliability(self) -> list[dict[str, float]]:
        confidence, guess, truth = self._columns()
        bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
        return [
            {
                "confidence": confidence[rows].mean().item(),
                "accuracy": (guess == truth)[rows].mean().item(),
                "images": rows.sum().item(),
            }
            for rows in (bins == index for index in np.unique(bins))
        ]

    def confusion(self, names: list[str]) -> dict[str, Any]:
        """Among the classes with the most errors, with a row per true class."""
        guess, truth = self._columns()[1:].astype(int)
        errors = np.bincount(np.concatenate([guess, truth])[np.tile(guess != truth, 2)], minlength=len(names))
        present = np.union1d(guess, truth)
        shown = np.sort(present[np.argsort(-errors[present], kind="stable")[:MAX_CONFUSED_CLASSES]])
        counts = [np.bincount(guess[truth == row], minlength=len(names))[shown].tolist() for row in shown]
        return {"classes": [names[index] for index in shown], "counts": counts}

    def _columns(self) -> np.ndarray:
        rows = self.values.compute().view(-1, 3).cpu().numpy()
        return rows[rows[:, 0] >= 0].T
