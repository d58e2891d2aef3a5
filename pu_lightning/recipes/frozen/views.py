"""Fits one view of the pile: that it may hold garbage, or that it is closed and holds none."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pu_lightning.data.parallel import in_chunks
from pu_lightning.data.sampling import Sample, Sampler, subsample
from pu_lightning.data.splits import Split, count_outcomes
from pu_lightning.heads import NEVER, UNLABELED, Head
from pu_lightning.recipes.frozen.blend import Blend
from pu_lightning.recipes.frozen.ensemble import FOLDS, MAIN_REGULARISERS, REGULARISERS, Ensemble, Perturbation
from pu_lightning.recipes.frozen.pseudo_labels import MAX_CLASSES, Mixture, PseudoLabels
from pu_lightning.recipes.plan import Plan
from pu_lightning.terminal import progress_bar

BATCH_SIZE = 256  # A third of it is labeled, so a step sees some 85 labels.
QUICK_ROWS, QUICK_STEPS = 10_000, 200  # For a cross-fit that only advises, and must take seconds.
_MANY_CLASSES = 32  # With more, members are costly, and the main regularisers do as well as all.
_MAX_BLENDED_LOGITS = 2_000_000  # L-BFGS goes over all of them at each of its steps.
_GRAPH_ROWS = 20_000
_TRUST = 40  # How much more say the members with pseudo-labels start with, at one label a class.
_RANKED_PILE = 3000  # Enough to tell clear garbage from doubtful.
_STEPS_PER_REPORT = 25

Report = Callable[[dict[str, float], int], None]  # Logs metrics at a step.


@dataclass(frozen=True)
class Training:
    steps: int
    may_be_closed: bool = False  # If so, garbage has to earn its place.
    consistency: float = 0.0
    linear: bool = False
    show_progress: bool = True
    is_rough: bool = False  # If so, the main regularisers will do.

    @classmethod
    def of(cls, plan: Plan, split: Split) -> Self:
        """For a frozen plan."""
        consistency = plan.consistency_weight(is_closed=not plan.garbage) if split.num_unlabeled else 0
        return cls(plan.max_steps, plan.may_be_closed, consistency, plan.frozen == "linear", plan.enable_progress_bar)


class View(NamedTuple):
    ensemble: Ensemble
    blend: Blend
    held_out_loss: float  # Summed over the rows.


def hidden_units(head: Head) -> int:
    return int(np.clip(4 * head.num_classes, 64, 256))


def rows_per_chunk(head: Head) -> int:
    """How many to score at once. Each takes its logits from up to twenty members."""
    return min(2**19 // head.num_classes + 1, 1024)


@dataclass
class ViewFitter:
    """`labels` and `folds` have a value for each point. `weights` say by outcome how many rows a point stands for."""

    head: Head
    points: Tensor
    labels: np.ndarray
    folds: np.ndarray
    weights: np.ndarray
    training: Training
    seed: int

    def __post_init__(self) -> None:
        self.outcomes = torch.from_numpy(self.labels).to(self.points.device)
        self.num_labeled = int((self.labels != UNLABELED).sum())
        needs_fewer = self.training.is_rough or self.head.num_labels > _MANY_CLASSES
        self.regularisers = MAIN_REGULARISERS if needs_fewer else REGULARISERS
        self.perturbation = Perturbation(self.points, self.regularisers)
        has_shape = self.num_labeled < len(self.labels) and self.head.num_labels <= MAX_CLASSES
        self.has_pseudo_labels = has_shape and bool(self.training.consistency)

    def fit(self, closed: bool, report: Report = lambda *_: None) -> View:
        training, sizes = self.training, (self.points.shape[1], hidden_units(self.head))
        ensemble = Ensemble(self.head, self.regularisers, *sizes, training.linear, closed).to(self.points.device)
        samplers = [self.sampler_without(fold) for fold in range(FOLDS)]
        guesses = self.pseudo_labels(ensemble.has_garbage) if self.has_pseudo_labels else None
        steps = ensemble.training_steps(
            self.perturbation, self.outcomes, samplers, training.steps, guesses, training.consistency
        )
        title = "Fitting without garbage" if closed else "Fitting"
        shown = progress_bar(title, training.steps, 0, "steps", training.show_progress, iterable=steps)
        for step, loss in enumerate(shown, start=1):
            if step in (training.steps // 2, training.steps):  # The second half then learns past the mix-ups.
                self._learn_mix_ups(ensemble)
                self._learn_labels_on_garbage(ensemble)
            if step % _STEPS_PER_REPORT == 0 or step == training.steps:
                report({"train/loss": loss.item()}, step)
        return View(ensemble.requires_grad_(False), *self._blend(ensemble.head, self._logits_to_blend(ensemble)))

    def loss_without_garbage(self, view: View) -> float:
        """That of the same members, if they may only choose among the known classes."""
        among_known = self._logits_to_blend(view.ensemble)[..., :-1].log_softmax(dim=-1)
        _, loss = self._blend(view.ensemble.head, F.pad(among_known, (0, 1), value=NEVER))
        return loss

    def garbage_by_fold(self, view: View) -> Tensor:
        """Its probability for a sample of the pile, with a row for each fold."""
        places = self._subsample((0, _RANKED_PILE)).rows
        chunks = self.points[places[self.labels[places] == UNLABELED]].split(rows_per_chunk(self.head))
        return torch.cat([view.blend(view.ensemble(chunk)).softmax(dim=2)[..., -1] for chunk in chunks], dim=1)

    def sampler_without(self, fold: int) -> Sampler:
        places, num_labels = np.flatnonzero(self.folds != fold), self.head.num_labels
        makes_up = count_outcomes(self.labels, num_labels) / count_outcomes(self.labels[places], num_labels).clip(min=1)
        return Sampler.favouring_labels(Sample(places, self.weights * makes_up), self.labels, BATCH_SIZE, self.seed)

    def pseudo_labels(self, with_garbage: bool) -> PseudoLabels:
        """A fold's are made without its labels."""
        places, mixture = self._mixture
        guessed = PseudoLabels(FOLDS, len(self.points), self.head.num_labels + with_garbage, self.points.device)
        for fold in range(FOLDS):
            labels = np.where(self.folds[places] == fold, UNLABELED, self.labels[places])
            guessed.keep(fold, places, mixture.guess(torch.from_numpy(labels).to(self.points.device), with_garbage))
        return guessed

    @cached_property
    def _mixture(self) -> tuple[np.ndarray, Mixture]:
        """And the places of its points."""
        num_labeled = min(self.num_labeled, _GRAPH_ROWS // 2)
        places = self._subsample((num_labeled, _GRAPH_ROWS - num_labeled)).rows
        return places, Mixture(self.points[places], self.head.num_labels)

    @torch.no_grad()
    def _unseen_logits(self, ensemble: Ensemble, places: np.ndarray) -> Iterator[Tensor]:
        """A few rows at a time."""
        for at in in_chunks(places, rows_per_chunk(self.head)):
            yield ensemble.unseen_logits(self.points[at], self.folds[at])

    def _learn_mix_ups(self, ensemble: Ensemble) -> None:
        if self.head.learns_mix_ups:
            places, head = np.flatnonzero(self.labels != UNLABELED), ensemble.head
            clearest = [head.clearest(logits.mean(dim=0)) for logits in self._unseen_logits(ensemble, places)]
            head.learn_mix_ups(torch.cat(clearest), self.outcomes[self.outcomes != UNLABELED])

    def _learn_labels_on_garbage(self, ensemble: Ensemble) -> None:
        if ensemble.has_garbage and self.head.has_floor:
            places, weights = self._subsample((QUICK_ROWS, _RANKED_PILE))
            logits = (each.mean(dim=0) for each in self._unseen_logits(ensemble, places))
            margins = torch.cat([each[:, -1] - each[:, :-1].logsumexp(dim=1) for each in logits])
            ensemble.head.learn_labels_on_garbage(margins, self.outcomes[places], weights)

    @cached_property
    def _blended_sample(self) -> Sample:
        limit = _MAX_BLENDED_LOGITS // self.head.num_classes
        return self._subsample((limit, limit))

    def _logits_to_blend(self, ensemble: Ensemble) -> Tensor:
        return torch.cat([*self._unseen_logits(ensemble, self._blended_sample.rows)], dim=1)

    def _blend(self, head: Head, logits: Tensor) -> tuple[Blend, float]:
        """And its loss."""
        places, weights = self._blended_sample
        # A handful of labels cannot move these far, and that is when pseudo-labels help most.
        trust = self.has_pseudo_labels * _TRUST * self.head.num_labels / self.num_labeled
        shares = [1 + trust * each.pseudo_labels**0.5 for each in self.regularisers]
        blend, row_weights = Blend(shares, head).to(logits.device), torch.from_numpy(weights[self.labels[places]])
        return blend, blend.fit(logits, self.outcomes[places], row_weights.to(logits))

    def _subsample(self, limits: tuple[int, int]) -> Sample:
        """Of places, weighted to stand for all rows."""
        places, weights = subsample(np.arange(len(self.labels)), self.labels, self.head.num_labels, limits, self.seed)
        return Sample(places, weights * self.weights)
