"""Finds which classes people mistake for which, from labels that a classifier has not seen.

The likelihood alone cannot tell a mix-up from an overlap of two classes. Their shapes differ, though: the classifier's
own errors die out on the images that it finds clearest, and people's do not.
"""

from typing import NamedTuple

import numpy as np

_MOSTLY_RIGHT = 0.85  # On this share of a class, clearest first, a good classifier adds few errors of its own.
_HARDER_ON_AVERAGE = 5  # People may err this many times as often on an average image as on the very clearest.
_CONVINCING_Z = 2
# The weights of four rates in a line's value at 0. Through two it is less biased, and through three less noisy.
_INTERCEPTS = np.array([[3 / 2, -1 / 2, 0, 0], [13 / 12, 4 / 12, -5 / 12, 0]])
_FEW_ON_LOOK_ALIKES = 0.12  # From 0 for mistakes that fall evenly, to 1. A crowd's are at about 0.3.


class MixUps(NamedTuple):
    """For each label, a row of the classes that are most often given it. A slot with odds of 0 is unused."""

    classes: np.ndarray
    odds: np.ndarray  # Of that label against the class's own.


def find_mix_ups(guesses: np.ndarray, margins: np.ndarray, labels: np.ndarray, shape: tuple[int, ...]) -> MixUps:
    """`margins` say by how much each guess beat the next. The work is linear in the rows, whatever the classes."""
    num_labels, per_label = shape
    found = MixUps(np.arange(num_labels).repeat(per_label).reshape(shape), np.zeros(shape, np.float32))
    doubt, differs = _rank_within_guess(guesses, margins), guesses != labels
    is_clear, pairs = doubt < _MOSTLY_RIGHT, labels * num_labels + guesses
    on_clearest = _rate_on_the_clearest(differs, doubt)
    if not on_clearest or _look_careless(pairs[differs], doubt[differs], num_labels):
        return found

    share = min(_HARDER_ON_AVERAGE * on_clearest / differs[is_clear].mean(), 1)
    seen, counts = np.unique(pairs[differs & is_clear], return_counts=True)
    pair_labels, pair_classes = np.divmod(seen, num_labels)
    rates = share * counts / np.bincount(guesses[is_clear])[pair_classes]
    right = np.maximum(1 - np.bincount(pair_classes, rates, num_labels), 0.25)

    order = np.lexsort((-counts, pair_labels))
    slots = _place_in_group(pair_labels[order])
    kept, slots = order[slots < per_label], slots[slots < per_label]
    found.classes[pair_labels[kept], slots] = pair_classes[kept]
    found.odds[pair_labels[kept], slots] = np.minimum(rates / right[pair_classes], 1)[kept]  # Or two classes swap.
    return found


def _rate_on_the_clearest(differs: np.ndarray, doubt: np.ndarray) -> float:
    """Extends a line through the rates in the clearest quarters to the very clearest image. 0 unless it convinces."""
    quarter = (4 * doubt).astype(int)
    counts, sizes = np.bincount(quarter, differs, minlength=4), np.bincount(quarter, minlength=4).clip(min=1)
    for intercept in _INTERCEPTS:
        weights = intercept / sizes
        if (rate := weights @ counts) > _CONVINCING_Z * np.sqrt(weights**2 @ (counts + 1)):
            return rate
    return 0.0


def _look_careless(pairs: np.ndarray, doubt: np.ndarray, num_labels: int) -> bool:
    """Whether mistakes on clear images ignore which classes are alike. The likelihood finds those unaided."""
    if num_labels == 2:
        return False
    seen, counts = np.unique(pairs[doubt >= 0.5], return_counts=True)
    all_pairs = num_labels * (num_labels - 1)
    alike = seen[np.argsort(-counts, kind="stable")[: max(all_pairs // 4, 2)]]
    by_chance = len(alike) / all_pairs
    return (np.isin(pairs[doubt < 0.25], alike).mean() - by_chance) / (1 - by_chance) < _FEW_ON_LOOK_ALIKES


def _rank_within_guess(guesses: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """From 0 for the clearest image of a class to 1 for its most doubtful."""
    order, ranks = np.lexsort((-margins, guesses)), np.empty(len(guesses))
    ranks[order] = _place_in_group(guesses[order]) + 0.5
    return ranks / np.bincount(guesses)[guesses]


def _place_in_group(sorted_groups: np.ndarray) -> np.ndarray:
    return np.arange(len(sorted_groups)) - np.searchsorted(sorted_groups, sorted_groups)
