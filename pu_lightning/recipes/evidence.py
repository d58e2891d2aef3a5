"""What a recipe has found out about its training rows. Every result is a function of this."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pu_lightning import ranks
from pu_lightning.data.loader import Loaded, Loader
from pu_lightning.data.parts import Arrays
from pu_lightning.data.sampling import Sample
from pu_lightning.heads import UNLABELED, Head
from pu_lightning.model.classifier import Classifier

MAX_LISTED_CLASSES = 101  # A hundred, and garbage.
TOP_CLASSES = 5  # How many are kept if there are more.
MAX_CHARTED_CLASSES = 50


def num_likeliest(num_classes: int) -> int:
    return num_classes if num_classes <= MAX_LISTED_CLASSES else TOP_CLASSES


def head_curves(head: Head, classes: list[str]) -> dict[str, float]:
    """What the head has learned about each class, as far as charts can show it."""
    return {
        f"{curve}/{name}": value
        for curve, values in head.curves().items()
        for name, value in zip(classes[:MAX_CHARTED_CLASSES], values.tolist(), strict=False)
    }


class Totals(NamedTuple):
    """p(y | x, s) summed over rows, by class. The rows themselves would take images × classes."""

    labeled: np.ndarray
    pile: np.ndarray  # Without the images that have an answer.
    ambiguous: np.ndarray  # p (1 - p) over the pile: its images that could be of this class or of another.


@dataclass(frozen=True)
class Picking:
    """The signs that labels were picked by hand. The shares are of the images around the labeled ones."""

    noticed: bool
    classes_regrown: bool
    neighbours_called_other: float | None = None  # Both need a class of garbage.
    neighbours_in_other_classes: float | None = None


class Evidence:
    """A table with a row for each readable training image, and the totals of its columns of classes.

    Each rank records its own rows. After `merge`, the first rank has them all.
    """

    def __init__(self, classifier: Classifier, loader: Loader, is_tuned: bool = False) -> None:
        self.classes, self.known_classes = classifier.classes, classifier.known_classes
        self.garbage_is_empty = classifier.garbage_is_empty
        self.rows, self.labels = loader.rows, loader.split.labels[loader.rows]
        self.answers, self.in_pile = loader.split.answers[loader.rows], loader.split.in_pile[loader.rows]
        self.is_tuned = is_tuned  # Whether the backbone has learned from the labels.
        self.frozen_piles: list[list[float]] = []  # If so, the counts of the frozen fit that it started from.
        self.picking: Picking | None = None  # Only if it was looked for.
        # For each row of the audit, p(y | x, s) from a model that never saw its answer.
        self.audited = np.zeros((0, len(self.classes)), np.float32)
        kept = (num_likeliest(len(self.classes)),)
        columns = [
            # The exported classifier's p(y | x), likeliest first, and the peak of its p(y | x, s).
            ("likeliest", np.min_scalar_type(len(self.classes)), kept),
            ("probabilities", np.float32, kept),
            ("best_guess", np.int32),
            ("best_guess_p", np.float32),
            # For a labeled row, from networks that never saw its label.
            ("p_wrong", np.float32),
            ("suggested", np.int32),
            ("judged_guess", np.int32),  # The likeliest known class, by the image alone.
            # For a held-out row, from networks that never saw its outcome. Any other row has no weight.
            ("held_out_weight", np.float32),
            ("held_out_loss", np.float32),
            ("held_out_guess", np.int32),
            ("held_out_known_guess", np.int32),  # With garbage left aside.
            ("held_out_p_known", np.float32),
            ("outcome_is_right", np.bool_),
            ("outcome_confidence", np.float32),
        ]
        self.table = np.zeros(len(self.rows), columns)
        self.has_counts = classifier.head.models_labeling
        self._totals: dict[str, Tensor] = {}

    @property
    def has_answers(self) -> bool:
        """That no recipe has learned from, as they are not the label of a known class."""
        return bool((self.answers["class"][self.labels == UNLABELED] != UNLABELED).any())

    @property
    def looks_picked(self) -> bool:
        return self.picking is not None and self.picking.noticed

    @property
    def has_another_verdict(self) -> bool:
        """Whether the test for garbage left both answers plausible."""
        return "other verdict" in self._totals

    def totals(self, opinion: str = "best") -> Totals:
        """The `best` opinion is out of fold where possible. It stands in for any that the recipe did not give."""
        return Totals(*self._totals.get(opinion, self._totals["best"]).cpu().numpy())

    def totals_by_fold(self) -> list[Totals]:
        return [self.totals(opinion) for opinion in self._totals if opinion.startswith("fold")]

    def record_pass(
        self, loader: Loader, title: str, record: Callable[[Loaded], None], weights: Callable[[], str]
    ) -> None:
        """Has `record` take in each batch of this rank. `weights` is as for `Loader.in_parts`."""

        def record_part(batches: Iterator[Loaded]) -> Arrays:
            earlier, self._totals, rows = self._totals, {}, []
            for batch in batches:
                record(batch)
                rows.append(batch.rows)
            totals, self._totals = {name: sums.cpu().numpy() for name, sums in self._totals.items()}, earlier
            return totals | {"table": self.table[self._places(np.concatenate(rows))]}

        for rows, part in loader.in_parts(loader.rows, title, record_part, weights):
            self.table[self._places(rows)] = part.pop("table")
            for opinion, sums in part.items():
                self._totals[opinion] = self._totals.get(opinion, 0) + torch.from_numpy(sums).to(loader.device)

    def record_predictions(self, rows: np.ndarray, logits: Tensor, posterior: Tensor) -> None:
        top, best = logits.softmax(dim=1).topk(num_likeliest(len(self.classes))), posterior.max(dim=1)
        answers = torch.from_numpy(self.answers["class"][self._places(rows)].copy()).to(logits.device)
        self._fill(
            rows,
            likeliest=top.indices,
            probabilities=top.values,
            best_guess=torch.where(answers == UNLABELED, best.indices, answers),
            best_guess_p=best.values.masked_fill(answers != UNLABELED, 1),
        )
        among_known = logits[:, : len(self.known_classes)].softmax(dim=1)
        self.record_counts(rows, F.pad(among_known, (0, logits.shape[1] - among_known.shape[1])), "if_closed")

    def record_counts(self, rows: np.ndarray, posterior: Tensor, opinion: str = "best") -> None:
        """Other opinions are `if_closed`, the `other verdict` on garbage, and those that start with `fold`."""
        places, posterior = self._places(rows), posterior.double()
        has_label = self.labels[places] != UNLABELED
        is_open = ~has_label & (self.answers["class"][places] == UNLABELED)
        labeled, pile = torch.from_numpy(np.stack([has_label, is_open])).to(posterior)
        sums = torch.stack([labeled @ posterior, pile @ posterior, pile @ (posterior * (1 - posterior))])
        self._totals[opinion] = self._totals.get(opinion, 0) + sums

    def take_corrections(self, corrected: "Evidence") -> None:
        """Its predictions and counts. The counts so far stay, as the opinion `uncorrected`."""
        for name in ("likeliest", "probabilities", "best_guess", "best_guess_p"):
            self.table[name] = corrected.table[name]
        best, if_closed = (torch.tensor(np.stack(corrected.totals(opinion))) for opinion in ("best", "if_closed"))
        if_closed = if_closed.maximum(self._totals["if_closed"].cpu())  # It serves as an upper bound.
        self._totals |= {"uncorrected": self._totals["best"], "best": best, "if_closed": if_closed}
        self.garbage_is_empty = corrected.garbage_is_empty

    def record_doubts(self, rows: np.ndarray, logits: Tensor, labels: Tensor, head: Head) -> None:
        """Takes labeled rows, and a head with a floor."""
        others, guess = head.doubts(logits, labels).scatter(1, labels[:, None], 0), logits[:, : head.num_labels]
        is_confirmed = torch.from_numpy(self.answers["class"][self._places(rows)] != UNLABELED).to(logits.device)
        self._fill(
            rows,
            p_wrong=others.sum(dim=1) * ~is_confirmed,
            suggested=others.argmax(dim=1),
            judged_guess=guess.argmax(dim=1),
        )

    def record_held_out(self, rows: np.ndarray, logits: Tensor, labels: Tensor, head: Head, sample: Sample) -> None:
        weights = torch.tensor(sample.weights, dtype=torch.float32, device=logits.device)
        # The sample holds a different share of each outcome, and p(s | x) must be that within the sample.
        confidence, outcomes = F.normalize(head.outcome_probabilities(logits) / weights.clamp(min=1), p=1).max(dim=1)
        self._fill(
            rows,
            held_out_weight=weights[labels],
            held_out_loss=head(logits, labels),
            held_out_guess=logits.argmax(dim=1),
            held_out_known_guess=logits[:, : head.num_labels].argmax(dim=1),
            held_out_p_known=logits.softmax(dim=1)[:, : head.num_labels].sum(dim=1),
            outcome_is_right=outcomes == labels % len(weights),
            outcome_confidence=confidence,
        )

    def merge(self, device: torch.device) -> None:
        """Every rank must call this."""
        ranks.merge_on_first(self.table)
        # A rank with no rows has no totals, and must still take part.
        nothing = torch.zeros(3, len(self.classes), dtype=torch.float64, device=device)
        for opinion in sorted({opinion for own in ranks.from_all(list(self._totals)) for opinion in own}):
            ranks.add_up(self._totals.setdefault(opinion, nothing.clone()))

    def _places(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.rows, rows)

    def _fill(self, rows: np.ndarray, **columns: Tensor) -> None:
        places = self._places(rows)
        for name, values in columns.items():
            self.table[name][places] = values.detach().cpu().numpy()
