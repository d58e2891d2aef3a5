"""Which rows are held out, and which make up the batch of each step."""

import math
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from pu_lightning.data.splits import count_outcomes
from pu_lightning.errors import require
from pu_lightning.heads import UNLABELED, Head

HELD_OUT_SHARE = 0.1
MAX_HELD_OUT = 10_000  # Of labeled rows, and again of unlabeled rows: checks must stay cheap.
_LEAST_LABELED_SHARE = 1 / 3


class Sample(NamedTuple):
    """Rows that stand in for more rows."""

    rows: np.ndarray
    weights: np.ndarray  # By outcome: how many rows each one stands for.


def require_a_spare_label(labels: np.ndarray) -> None:
    require(
        np.bincount(labels[labels != UNLABELED], minlength=1).max() > 1,
        "Each class has just one label on a readable image, so none can be held out. Label more images.",
    )


def rows_with_loss(rows: np.ndarray, labels: np.ndarray, head: Head, pile_has_targets: bool) -> np.ndarray:
    """Leaves the pile out if nothing would be learned from it."""
    require_a_spare_label(labels[rows])
    return rows if head.garbage or head.models_labeling or pile_has_targets else rows[labels[rows] != UNLABELED]


def hold_out(rows: np.ndarray, labels: np.ndarray, num_labels: int, seed: int) -> tuple[Sample, Sample]:
    """Splits `rows` into a fitted and a held-out sample, each of which has the whole's mix of outcomes once weighted.

    Unlabeled rows are held out too: a score on labeled rows alone would reward a label frequency of 1.
    """
    totals = count_outcomes(labels[rows], num_labels)
    held = np.round(totals * min(HELD_OUT_SHARE, MAX_HELD_OUT / totals[:num_labels].sum()))
    held[UNLABELED] = min(round(HELD_OUT_SHARE * totals[UNLABELED]), MAX_HELD_OUT)
    held = np.minimum(np.maximum(held, 1), np.maximum(totals - 1, 0))  # A class's only label is needed for training.
    return _divide(rows, labels, held, np.random.default_rng([seed, *b"hold out"]))


def subsample(rows: np.ndarray, labels: np.ndarray, num_labels: int, limits: tuple[int, int], seed: int) -> Sample:
    """At most about this many labeled and unlabeled rows. Rare labels are kept."""
    limit, pile_limit = limits
    totals = count_outcomes(labels[rows], num_labels)
    kept = np.maximum(np.round(totals * limit / totals[:num_labels].sum()), limit // (4 * num_labels) + 1)
    kept[UNLABELED] = pile_limit
    return _divide(rows, labels, np.minimum(kept, totals), np.random.default_rng([seed, *b"subsample"]))[1]


def _divide(rows: np.ndarray, labels: np.ndarray, taken: np.ndarray, rng: np.random.Generator) -> tuple[Sample, Sample]:
    """The rest, and `taken` random rows of each outcome."""
    totals = count_outcomes(labels[rows], len(taken) - 1)
    shuffled = rng.permutation(rows)
    by_outcome = shuffled[np.argsort(labels[shuffled] % len(totals), kind="stable")]
    place = np.arange(len(rows)) - np.repeat(totals.cumsum() - totals, totals)
    is_taken = place < np.repeat(taken, totals)
    return (
        Sample(np.sort(by_outcome[~is_taken]), totals / np.maximum(totals - taken, 1)),
        Sample(np.sort(by_outcome[is_taken]), totals / np.maximum(taken, 1)),
    )


def labeled_share_of_a_batch(num_labeled: int, num_rows: int) -> float:
    return max(_LEAST_LABELED_SHARE, num_labeled / num_rows)


class Stream:
    """Goes through rows for ever, `per_step` at a time, in a new order each pass."""

    def __init__(self, rows: np.ndarray, per_step: int, seed: list[int]) -> None:
        self.rows, self.per_step = rows, per_step
        self._order = lru_cache(maxsize=2)(lambda turn: np.random.default_rng([*seed, turn]).permutation(rows))

    def at(self, step: int) -> np.ndarray:
        start, size = step * self.per_step, len(self.rows)
        turns = range(start // size, math.ceil((start + self.per_step) / size))
        return np.concatenate(
            [self._order(turn)[max(start - turn * size, 0) : start + self.per_step - turn * size] for turn in turns]
        )


class Sampler:
    """The global batch as a function of the seed and the step, so neither resuming nor more devices changes it."""

    def __init__(self, streams: list[Stream], labels: np.ndarray, weights: np.ndarray) -> None:
        self.streams, self.labels, self.weights = streams, labels, weights

    @classmethod
    def uniform(cls, rows: np.ndarray, labels: np.ndarray, batch_size: int, seed: int) -> Self:
        weights = np.full(labels.max() + 2, 1 / batch_size)
        return cls([Stream(rows, batch_size, [seed, *b"all"])], labels, weights)

    @classmethod
    def favouring_labels(cls, sample: Sample, labels: np.ndarray, batch_size: int, seed: int) -> Self:
        """Oversamples labeled rows and weights them back. Unweighted, the head would learn this sampler's habits.

        The weighted sum of a batch's losses estimates the summed loss of all rows, per labeled row.
        """
        is_labeled = labels[sample.rows] != UNLABELED
        labeled, unlabeled = sample.rows[is_labeled], sample.rows[~is_labeled]
        share = labeled_share_of_a_batch(len(labeled), len(sample.rows))
        num_labeled = min(round(share * batch_size), batch_size - bool(len(unlabeled)))
        streams = [Stream(labeled, num_labeled, [seed, *b"labeled"])]
        weights = sample.weights * len(labeled) / num_labeled
        if len(unlabeled):
            streams.append(Stream(unlabeled, batch_size - num_labeled, [seed, *b"unlabeled"]))
            weights[UNLABELED] = sample.weights[UNLABELED] * len(unlabeled) / (batch_size - num_labeled)
        return cls(streams, labels, weights / sample.weights[labels[labeled]].sum())

    def at(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of a step, and the weight of each one's loss."""
        rows = np.concatenate([stream.at(step) for stream in self.streams])
        return rows, self.weights[self.labels[rows]]
