"""Corrects a model's counts by its errors on a random audit of the pile."""

from typing import Any, NamedTuple

import numpy as np

from pu_lightning.heads import UNLABELED
from pu_lightning.recipes.evidence import Evidence

Z_90 = 1.645
FEWEST_AUDITED = 10
_SKEW = 0.1  # Errors are rare, so an audit that happens to show few also understates their variance.
_UNSEEN = 2.3  # One audit in ten finds none of the misses of which it should have found so many.
_PLAUSIBLE = 0.02  # A skipped image may be of any class that is this likely.
_BRIER_PER_ERROR = 1.5


def expected_widths(counts: np.ndarray, error_rate: float, audited: int) -> np.ndarray:
    """What an audit of this size should leave, if the errors fall on the classes as chance would have it."""
    left, spreads = max(counts.sum() - audited, 0), counts * (counts.sum() - counts)
    per_image = _BRIER_PER_ERROR * error_rate * spreads / max(spreads.sum(), 1)
    below, above = _margins(per_image * left * counts.sum() / audited, left / audited)
    return below + above


class Audited(NamedTuple):
    """For each class, among the images of the pile that have no answer."""

    counts: np.ndarray
    variances: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Audit:
    def __init__(self, evidence: Evidence) -> None:
        drawn = evidence.answers[evidence.answers["audit_weight"] > 0]
        is_answered = drawn["class"] != UNLABELED
        # An audit of today's pile is better than one of a smaller pile that it has grown from.
        unaudited = drawn["unaudited"][is_answered]
        enough = np.sort(unaudited)[:FEWEST_AUDITED].max(initial=0)
        is_current = drawn["unaudited"] <= enough + 0.01 * evidence.in_pile.sum()
        drawn, self.probabilities = drawn[is_current], evidence.audited[is_current].astype(float)
        self.classes, self.is_answered = drawn["class"], is_answered[is_current]
        self.weights = drawn["audit_weight"].astype(float) / drawn["audit_weight"].sum(dtype=float)
        self.unaudited = float(drawn["unaudited"].max(initial=0))
        self.size, self.totals = int(self.is_answered.sum()), evidence.totals()

    @property
    def is_large_enough(self) -> bool:
        return self.size >= FEWEST_AUDITED

    def counts(self) -> Audited:
        """The model's counts plus its mean error on the audit. That is unbiased, however wrong the model is."""
        left, probabilities, weights = self.totals.pile.sum(), self.probabilities, self.weights
        is_class = self.classes[:, None] == np.arange(probabilities.shape[1])
        errors = (is_class - probabilities) * self.is_answered[:, None]
        counts = self.totals.pile + left * (weights @ errors)
        # Each audited image stands for others, whose own errors are not exactly its.
        reach = left * weights * (left * weights + 1)
        seen = reach @ (errors - weights @ errors) ** 2
        foreseen = reach.sum() * self.totals.ambiguous / max(left, 1)
        variances = np.maximum(seen, (seen + foreseen) / 2)
        below, above = _margins(variances, left * (weights @ weights)) + self.unaudited

        skipped = (left * weights + 1) * ~self.is_answered
        fewer = skipped @ np.where(probabilities < 1 - _PLAUSIBLE, probabilities, 0)
        more = skipped @ np.where(probabilities > _PLAUSIBLE, 1 - probabilities, 0)
        return Audited(counts, variances + self.unaudited**2, counts - below - fewer, counts + above + more)

    def describe(self) -> dict[str, Any]:
        """With the accuracy of guesses that had not seen the answer, in Wilson's interval."""
        is_right, skipped = self.probabilities.argmax(axis=1) == self.classes, self.weights @ ~self.is_answered
        right, shrink = self.weights @ is_right, Z_90**2 * (self.weights @ self.weights)
        ends = np.array([right, right + skipped]).clip(0, 1)  # If all skipped guesses are wrong, and if all are right.
        low, high = (ends + shrink / 2 + np.sqrt(shrink * ends * (1 - ends) + shrink**2 / 4) * [-1, 1]) / (1 + shrink)
        return {
            "images": self.size,
            "skipped": len(self.classes) - self.size,
            "not_covered": round(self.unaudited),
            "accuracy": {"estimate": float(right / (1 - skipped)), "low": float(low), "high": float(high)},
        }


def _margins(variances: np.ndarray, images_per_error: float) -> np.ndarray:
    """Below and above. Each solves margin² = z² (variance + skew × margin × images per error).

    A small class may also hide among the last, which is garbage, without one of its images being drawn.
    """
    half = Z_90**2 * _SKEW * images_per_error / 2
    margins = half + np.sqrt(half**2 + Z_90**2 * variances)
    is_last = np.arange(len(margins)) == len(margins) - 1
    return np.maximum(margins, _UNSEEN * images_per_error * np.stack([is_last, ~is_last]))
