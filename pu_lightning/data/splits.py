"""What every source is read into: named splits of images, with a label for each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from pu_lightning.data.images import Images, ImagesWithPile, SomeImages
from pu_lightning.heads import OTHER, UNLABELED

TRAIN, VALIDATION, TEST, PILE = "train", "validation", "test", "unlabeled"
_SPLIT_NAMES = {
    TRAIN: ("train", "training"),
    VALIDATION: ("val", "valid", "validation"),
    TEST: ("test", "testing"),
    PILE: ("unlabeled", "unlabelled", "no_label"),  # The last is CVAT's.
}
_SPLITS_BY_NAME = {name: split for split, names in _SPLIT_NAMES.items() for name in names}


_DECORATION = re.compile(r"^(images?|imgs?|seg)[-_ ]|[-_ ]?(images?|imgs?|photos|data|set|jpg|\d+)$")


def split_named(name: str) -> str | None:
    """Also with the additions that are common on Kaggle, as in `test_images`."""
    return _SPLITS_BY_NAME.get(_DECORATION.sub("", name.strip("_").casefold()))


def split_among_words(text: str) -> str | None:
    """As in `test-00001.parquet`."""
    return next(filter(None, map(split_named, re.findall(r"[a-zA-Z]+", text))), None)


# What people have said about a row, besides giving it the label of a known class.
ANSWER = np.dtype(
    [
        ("class", np.int32),  # Numbered like a label, and UNLABELED if no one has said.
        ("is_negative", np.bool_),  # It is labeled (other). To a head it is unlabeled, but it is not in the pile.
        ("audit_weight", np.float32),  # Above 0 if an audit drew it, even if it was skipped.
        ("unaudited", np.float32),  # How many images of the pile that audit does not speak for.
    ]
)
_NO_ANSWER = np.array([(UNLABELED, False, 0, 0)], ANSWER)


@dataclass(frozen=True)
class Split:
    images: Images
    labels: np.ndarray  # An index into `classes`, `len(classes)` for garbage, or UNLABELED.
    classes: list[str]
    answers: np.ndarray = field(default_factory=_NO_ANSWER.copy)

    def __post_init__(self) -> None:
        object.__setattr__(self, "answers", np.broadcast_to(self.answers, len(self.labels)))

    @classmethod
    def from_names(cls, images: Images, names: Sequence[str | None]) -> Self:
        """`None` marks an unlabeled row."""
        classes = sorted({name for name in names if name is not None}, key=_natural_order)
        index = {name: label for label, name in enumerate([None, *classes], start=UNLABELED)}
        return cls(images, np.fromiter((index[name] for name in names), np.int64, len(names)), classes)

    @cached_property
    def label_counts(self) -> np.ndarray:
        return np.bincount(self.labels[self.labels != UNLABELED], minlength=len(self.classes))

    @property
    def num_labeled(self) -> int:
        return int(self.label_counts.sum())

    @property
    def num_unlabeled(self) -> int:
        return len(self.labels) - self.num_labeled

    @cached_property
    def in_pile(self) -> np.ndarray:
        return (self.labels == UNLABELED) & ~self.answers["is_negative"]

    @property
    def labels_with_negatives(self) -> np.ndarray:
        return np.where(self.answers["is_negative"], len(self.classes), self.labels)

    def with_negatives_apart(self) -> "Split":
        """Takes the label (other) out of the classes."""
        known = [name for name in self.classes if name.casefold() != OTHER]
        if known == self.classes:
            return self
        labels, answers = self.relabeled(known).labels, self.answers.copy()
        answers["is_negative"] = is_negative = labels == len(known)
        answers["class"][is_negative] = len(known)
        return Split(self.images, np.where(is_negative, UNLABELED, labels), known, answers)

    def with_negatives_as_a_class(self) -> "Split":
        if not self.answers["is_negative"].any():
            return self
        return Split(self.images, self.labels_with_negatives, [*self.classes, OTHER])

    def relabeled(self, classes: list[str], renamed: dict[str, str] | None = None) -> "Split":
        """Numbers the labels by `classes`. Any other class, or any that `renamed` leaves out, becomes garbage."""
        index: dict[str | None, int] = {name: label for label, name in enumerate(classes)}
        names = self.classes if renamed is None else map(renamed.get, self.classes)
        lookup = np.array([*(index.get(name, len(classes)) for name in names), len(classes), UNLABELED])
        return Split(self.images, lookup[self.labels], classes)

    def only(self, classes: list[str]) -> "Split":
        """Drops the images of every other class."""
        rows = np.flatnonzero(
            np.isin(self.labels, [label for label, name in enumerate(self.classes) if name in classes])
        )
        return self if len(rows) == len(self.labels) else self.take(rows).without_unused_classes()

    def take(self, rows: np.ndarray) -> "Split":
        """Takes sorted rows."""
        if len(rows) == len(self.labels):
            return self
        return Split(SomeImages(self.images, rows), self.labels[rows], self.classes, self.answers[rows])

    def without_unused_classes(self) -> "Split":
        return Split.from_names(
            self.images, [None if k == UNLABELED else self.classes[k] for k in self.labels.tolist()]
        )

    def with_pile(self, pile: Images) -> "Split":
        labels = np.pad(self.labels, (0, len(pile)), constant_values=UNLABELED)
        answers = np.concatenate([self.answers, _NO_ANSWER.repeat(len(pile))])
        return Split(ImagesWithPile(self.images, pile), labels, self.classes, answers)


def count_outcomes(labels: np.ndarray, num_labels: int) -> np.ndarray:
    """Rows per label, then unlabeled rows, so that `UNLABELED` indexes the result like any label."""
    return np.bincount(labels % (num_labels + 1), minlength=num_labels + 1)


def _natural_order(name: str) -> tuple[list[int | str], str]:
    """Puts 2 before 10."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"(\d+)", name))], name
