"""How often each class was labeled, how many of it hide in the pile, and how far to trust that."""

from typing import Any

import numpy as np

from pu_lightning.recipes.evidence import Evidence

_Z_90 = 1.645
# The weights of the two errors in an interval. benchmarks/quality.py measures what they cover.
_SAMPLING, _AMBIGUITY = 0.8, 0.35


def count(evidence: Evidence) -> dict[str, Any]:
    """From sums of p(y | x, s), which are far closer to the truth than the head's own label frequencies."""
    if not evidence.has_counts:
        return {"label_frequency": None, "unlabeled_counts": None}
    (labeled, pile, ambiguous), known = evidence.totals(), slice(len(evidence.known_classes))
    size = np.maximum(labeled + pile, 1e-9)[known]
    frequency = labeled[known] / size
    # A class's size is its labels over its label frequency, which that many labels fix only so well.
    sampling = size * np.sqrt((1 - frequency) / np.maximum(labeled[known], 1))
    sampling = np.append(sampling, np.linalg.norm(sampling))[: len(pile)]  # Garbage is what the others leave.
    margin = _Z_90 * np.hypot(_SAMPLING * sampling, _AMBIGUITY * ambiguous)
    # The verdict against garbage may be wrong, so an interval also reaches around the count with it.
    opinions = np.stack([pile, evidence.totals("if_open").pile])
    bounds = np.clip([opinions.min(axis=0) - margin, opinions.max(axis=0) + margin], 0, pile.sum())
    estimates = zip(evidence.classes, *np.round([pile, *bounds], 1).tolist(), strict=True)
    return {
        "label_frequency": dict(zip(evidence.known_classes, frequency.tolist(), strict=True)),
        "unlabeled_counts": {name: {"estimate": n, "low": low, "high": high} for name, n, low, high in estimates},
    }


def spread_over_folds(evidence: Evidence) -> np.ndarray:
    """How far the folds disagree about the size of each known class, as a share of it. Without folds, not at all."""
    sizes = np.array([fold.labeled + fold.pile for fold in evidence.totals_by_fold()])
    known = len(evidence.known_classes)
    return (sizes.std(axis=0, ddof=1) / np.maximum(sizes.mean(axis=0), 1))[:known] if len(sizes) else np.zeros(known)
