"""Whether a run has learned anything."""

import math
from typing import NamedTuple

import numpy as np

from pu_lightning.heads import UNLABELED
from pu_lightning.recipes.evidence import Evidence

_CONVINCING_Z = 2.33  # Luck does this well once in a hundred runs.


class _Score(NamedTuple):
    reached: float
    by_chance: float
    deviation: float  # Of what chance reaches on so many rows.

    def cross_fitted(self) -> "_Score":
        """Two rows that agree by luck then get each other right, which doubles the variance."""
        return _Score(self.reached, self.by_chance, math.sqrt(2) * self.deviation)

    @property
    def beats_luck(self) -> bool:
        return self.reached - self.by_chance > _CONVINCING_Z * self.deviation

    @property
    def is_mostly_right(self) -> bool:
        """All that a handful of rows can show."""
        return self.reached > self.by_chance and self.reached >= (1 + self.by_chance) / 2


def learned_nothing(evidence: Evidence) -> bool:
    table, labels = evidence.table, evidence.labels
    is_held_out, is_labeled = table["held_out_weight"] > 0, labels != UNLABELED
    if len(evidence.known_classes) == 1:
        ranking = _ranking(table["held_out_p_known"][is_held_out], is_labeled[is_held_out])
        return not (ranking.beats_luck or ranking.is_mostly_right)
    held_out = _accuracy(table["held_out_known_guess"][is_held_out & is_labeled], labels[is_held_out & is_labeled])
    if is_held_out[is_labeled].all():
        held_out = held_out.cross_fitted()
    # Fine-tuning holds out few labels. The judges guess at them all, but through features that have seen most.
    judged = _accuracy(table["judged_guess"][is_labeled], labels[is_labeled]).cross_fitted()
    is_borne_out = held_out.reached > held_out.by_chance
    return not (held_out.beats_luck or (is_borne_out and (judged.beats_luck or judged.is_mostly_right)))


def _accuracy(guesses: np.ndarray, labels: np.ndarray) -> _Score:
    """Chance is the same guesses in a random order."""
    size = max(guesses.max(), labels.max()) + 1
    chance = float(np.bincount(guesses, minlength=size) @ np.bincount(labels, minlength=size)) / len(labels) ** 2
    return _Score((guesses == labels).mean(), chance, math.sqrt(chance * (1 - chance) / len(labels)))


def _ranking(scores: np.ndarray, is_labeled: np.ndarray) -> _Score:
    """How often a labeled row outscores one of the pile."""
    labeled, pile = scores[is_labeled], np.sort(scores[~is_labeled])
    if not len(pile):
        return _Score(1, 0.5, 0)
    beaten = (np.searchsorted(pile, labeled, "left") + np.searchsorted(pile, labeled, "right")) / 2
    return _Score(beaten.mean() / len(pile), 0.5, math.sqrt((len(scores) + 1) / (12 * len(labeled) * len(pile))))
