"""Finds which classes people mistake for which, from labels that a classifier has not seen.

The likelihood alone cannot tell a mix-up from an overlap of two classes. Their shapes differ, though: the classifier's
own errors die out on the images that it finds clearest, and people's do not.
"""

from typing import NamedTuple

import numpy as np

_MOSTLY_RIGHT = 0.85  # On this share of a class, clearest first, a good classifier adds few errors of its own.
_HARDER_ON_AVERAGE = 5  # People may err this many times as often on an average image as on the very clearest.
_HARDER_GARBAGE = 1.3  # The same for labels on garbage. It is lower, as the rest of a class would be counted out.
_CONVINCING_Z = 2
_HIGHEST_ODDS = 0.7  # At 1, two classes would have the same labels, and any sizes.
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
    doubt, differs = rank_within_guess(guesses, margins), guesses != labels
    is_clear, pairs = doubt < _MOSTLY_RIGHT, labels * num_labels + guesses
    on_clearest = _rate_on_the_clearest(_by_quarter(doubt[differs]), _by_quarter(doubt))
    if not on_clearest or _look_careless(pairs[differs], doubt[differs], num_labels):
        return found

    pair_labels, pair_classes, rates = _rates_by_pair(labels, guesses, is_clear, num_labels)
    rates *= min(_HARDER_ON_AVERAGE * on_clearest / differs[is_clear].mean(), 1)
    # A class must keep its own label clearly most often. Both ways shrink alike, which keeps their balance.
    commonest = np.zeros(num_labels)
    np.maximum.at(commonest, pair_classes, rates)
    excess = np.maximum(commonest / _HIGHEST_ODDS + np.bincount(pair_classes, rates, num_labels), 1)
    rates /= np.maximum(excess[pair_classes], excess[pair_labels])
    right = 1 - np.bincount(pair_classes, rates, num_labels)

    order = np.lexsort((-rates, pair_labels))
    slots = _place_in_group(pair_labels[order])
    kept, slots = order[slots < per_label], slots[slots < per_label]
    found.classes[pair_labels[kept], slots] = pair_classes[kept]
    found.odds[pair_labels[kept], slots] = (rates / right[pair_classes])[kept]
    return found


def _rates_by_pair(
    labels: np.ndarray, guesses: np.ndarray, is_clear: np.ndarray, num_labels: int
) -> tuple[np.ndarray, ...]:
    """Each label, a class that is given it, and the share of that class's clear images that is.

    A lopsided mix-up resizes its two classes, and the more so the nearer their labels come to a coin toss. So as many
    images are taken to go one way as the other, but for a convincing difference.
    """
    by_label = np.bincount(labels, minlength=num_labels).clip(min=1) * is_clear.mean()
    labels, guesses = labels[is_clear], guesses[is_clear]
    by_guess = np.bincount(guesses, minlength=num_labels).clip(min=1)
    ways = [(one * num_labels + other)[labels != guesses] for one, other in [(labels, guesses), (guesses, labels)]]
    pairs = np.union1d(*ways)
    there, back = (np.bincount(np.searchsorted(pairs, way), minlength=len(pairs)) for way in ways)
    pair_labels, pair_classes = np.divmod(pairs, num_labels)
    as_seen, balanced = there / by_guess[pair_classes], (there + back) / 2 / by_label[pair_classes]
    distinctness = np.maximum(1 - as_seen - back / by_guess[pair_labels], 0)
    z_squared = (distinctness * (there - back)) ** 2 / (there + back)
    return pair_labels, pair_classes, balanced + (as_seen - balanced) * z_squared / (z_squared + _CONVINCING_Z**2)


def find_labels_on_garbage(margins: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    """The odds of each label on garbage, against no label. None, unless the very clearest garbage has some.

    `margins` are each row's log odds of being garbage, and `weights` say by outcome how many rows it stands for.
    """
    labels, margins = labels[margins > 0], margins[margins > 0]
    ranking = np.sort(-margins[labels < 0])
    if not len(ranking):
        return None
    doubt = np.searchsorted(ranking, -margins[labels >= 0]) / len(ranking)
    on_clear = labels[labels >= 0][doubt < _MOSTLY_RIGHT]
    if not (on_clearest := _rate_on_the_clearest(_by_quarter(doubt[doubt < 1]), np.full(4, 1 / 4))):
        return None
    total = min(_HARDER_GARBAGE * on_clearest, len(on_clear) / _MOSTLY_RIGHT)
    counts = np.bincount(on_clear, minlength=len(weights) - 1) + 0.5  # A label not yet seen there is not ruled out.
    return total * counts / counts.sum() * weights[:-1] / (len(ranking) * weights[-1])


def _by_quarter(doubt: np.ndarray) -> np.ndarray:
    return np.bincount((4 * doubt).astype(int), minlength=4)


def _rate_on_the_clearest(counts: np.ndarray, sizes: np.ndarray) -> float:
    """Extends a line through the rates in the clearest quarters to the very clearest image. 0 unless it convinces."""
    for intercept in _INTERCEPTS:
        weights = intercept / np.where(sizes, sizes, 1)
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
    return (np.isin(pairs[doubt < 0.25], alike).mean().item() - by_chance) / (1 - by_chance) < _FEW_ON_LOOK_ALIKES


def rank_within_guess(guesses: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """From 0 for the clearest image of a class to 1 for its most doubtful."""
    order, ranks = np.lexsort((-margins, guesses)), np.empty(len(guesses))
    ranks[order] = _place_in_group(guesses[order]) + 0.5
    return ranks / np.bincount(guesses)[guesses]


def _place_in_group(sorted_groups: np.ndarray) -> np.ndarray:
    return np.arange(len(sorted_groups)) - np.searchsorted(sorted_groups, sorted_groups)
