"""Turns a fully labeled source into a few-label problem whose answer is known."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pu_lightning.data.splits import TRAIN, Split
from pu_lightning.errors import require, suggest
from pu_lightning.heads import OTHER, UNLABELED

_CLEAREST_SHARE, _NEAREST_SHARE = 1 / 3, 1 / 2  # Of a class, from which `clear` and `one_sided` labels are drawn.


@dataclass
class Simulation:
    """Groups classes, hides labels and flips some. The true classes are kept for scoring alone.

    Args:
        classes: Each known class with the source's classes that it is made of. The rest are garbage.
        label_frequency: The share of a class that keeps its label: one number, or one per known class.
        wrong_labels: The share of labels that move to another known class.
        labels_on_garbage: The share of labels that move to a garbage image.
        only: The source's classes to keep. The images of all others are dropped, from every split.
        confusions: For each known class, the one that its wrong labels move to. By default, any other.
        picking: Label `random` images of each class, only `clear` ones, or only those like one of them: `one_sided`.
    """

    classes: dict[str, list[str | int]] | None = None
    label_frequency: float | dict[str, float] = 1.0
    wrong_labels: float = 0.0
    labels_on_garbage: float = 0.0
    only: list[str | int] | None = None
    confusions: dict[str, str | int] | None = None
    picking: Literal["random", "clear", "one_sided"] = "random"

    def apply(
        self, splits: dict[str, Split], seed: int, look_at: Callable[[Split], np.ndarray]
    ) -> tuple[dict[str, Split], np.ndarray]:
        """Returns the splits that training may see, and the true class of each training row.

        `look_at` gives the features by which images are picked.
        """
        splits = {**splits, TRAIN: splits[TRAIN].with_negatives_as_a_class()}
        require(
            (splits[TRAIN].labels != UNLABELED).all(),
            "data.simulate needs every training image to have a label. Remove it, or the unlabeled images.",
        )
        if self.only:
            kept = [str(name) for name in self.only]
            _require_classes(kept, splits[TRAIN].classes)
            splits = {name: part for name, split in splits.items() if len((part := split.only(kept)).labels)}
        available = splits[TRAIN].classes
        groups = self.classes or {name: [name] for name in available if name != OTHER}
        renamed = {str(member): str(name) for name, members in groups.items() for member in members}
        _require_classes(renamed, available)
        require(
            len(renamed) == sum(map(len, groups.values())),
            "data.simulate.classes lists a class twice. Keep it in one group.",
        )
        classes = [str(name) for name in groups]
        require(OTHER not in classes, f"'{OTHER}' is the garbage class's name. Rename it in data.simulate.classes.")
        source = splits[TRAIN]
        splits = {name: split.relabeled(classes, renamed) for name, split in splits.items()}
        truth = splits[TRAIN].labels
        is_pickable = np.ones(len(truth), bool)
        if self.picking != "random":
            is_pickable = self._pickable(look_at(source), source.labels, np.random.default_rng([seed, *b"picking"]))
        labels = self._draw_labels(truth, classes, is_pickable, np.random.default_rng([seed, *b"labels"]))
        return {**splits, TRAIN: Split(splits[TRAIN].images, labels, classes)}, truth

    def _frequencies(self, classes: list[str]) -> list[float]:
        given = self.label_frequency
        by_class = {str(k): c for k, c in given.items()} if isinstance(given, dict) else dict.fromkeys(classes, given)
        require(set(by_class) == set(classes), f"data.simulate.label_frequency must name exactly {', '.join(classes)}.")
        require(all(0 < c <= 1 for c in by_class.values()), "data.simulate.label_frequency must be in (0, 1].")
        return [by_class[name] for name in classes]

    def _flip(self, labels: np.ndarray, classes: list[str], rng: np.random.Generator) -> np.ndarray:
        if not self.confusions:
            return (labels + rng.integers(1, len(classes), len(labels))) % len(classes)
        wrong = {str(name): str(other) for name, other in self.confusions.items()}
        require(
            set(wrong) == set(classes) and all(other in wrong and other != name for name, other in wrong.items()),
            f"data.simulate.confusions must map each of {', '.join(classes)} to another of them.",
        )
        return np.array([classes.index(wrong[name]) for name in classes])[labels]

    def _pickable(self, features: np.ndarray, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Clear images are far nearer to their class's mean than to any other's."""
        points = _unit_length(features - features.mean(axis=0))
        members = [np.flatnonzero(classes == label) for label in np.unique(classes)]
        means = _unit_length(np.stack([points[rows].mean(axis=0) for rows in members]))
        is_pickable = np.zeros(len(classes), bool)
        for place, rows in enumerate(members):
            if self.picking == "clear":
                likeness = points[rows] @ means.T
                appeal = likeness[:, place] - np.delete(likeness, place, axis=1).max(axis=1, initial=-1)
            else:
                appeal = points[rows] @ points[rng.choice(rows)]
            share = _CLEAREST_SHARE if self.picking == "clear" else _NEAREST_SHARE
            is_pickable[rows] = appeal >= np.quantile(appeal, 1 - share)
        return is_pickable

    def _draw_labels(
        self, truth: np.ndarray, classes: list[str], is_pickable: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        num_labels = len(classes)
        labels = np.full_like(truth, UNLABELED)
        for label, frequency in enumerate(self._frequencies(classes)):
            rows = rng.permutation(np.flatnonzero(truth == label))
            rows = rows[np.argsort(~is_pickable[rows], kind="stable")]  # The others only if those run out.
            labels[rows[: max(1, round(frequency * len(rows)))]] = label

        labeled = rng.permutation(np.flatnonzero(labels != UNLABELED))
        garbage = rng.permutation(np.flatnonzero(truth == num_labels))
        num_flipped, num_moved = (round(share * len(labeled)) for share in (self.wrong_labels, self.labels_on_garbage))
        require(
            min(num_flipped, num_moved) >= 0 and num_flipped + num_moved <= len(labeled),
            "data.simulate.wrong_labels and labels_on_garbage must be shares that add up to at most 1.",
        )
        require(num_labels > 1 or not num_flipped, "One class cannot have wrong_labels. Use labels_on_garbage.")
        require(num_moved <= len(garbage), "There is too little garbage. Lower data.simulate.labels_on_garbage.")
        flipped, moved = labeled[:num_flipped], labeled[num_flipped : num_flipped + num_moved]
        labels[flipped] = self._flip(labels[flipped], classes, rng)
        labels[garbage[:num_moved]], labels[moved] = labels[moved], UNLABELED
        return labels


def _unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)


def _require_classes(names: Iterable[str], available: list[str]) -> None:
    for name in names:
        require(name in available, f"The source has no class '{name}'. {suggest(name, available)}")
