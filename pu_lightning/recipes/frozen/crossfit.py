"""Fits a head on features, such that every row can be scored by networks that never saw its label."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pu_lightning import ranks
from pu_lightning.data.parallel import in_chunks
from pu_lightning.data.sampling import Sample, Sampler, subsample
from pu_lightning.data.splits import Split, count_outcomes
from pu_lightning.heads import UNLABELED, Head
from pu_lightning.model.neck import LinearProjection, Neck, Projection
from pu_lightning.model.network import Network
from pu_lightning.recipes.frozen.blend import Blend
from pu_lightning.recipes.frozen.ensemble import FOLDS, REGULARISERS, Ensemble
from pu_lightning.recipes.frozen.pseudo_labels import MAX_CLASSES, Mixture, PseudoLabels
from pu_lightning.recipes.plan import Plan
from pu_lightning.terminal import progress_bar

BATCH_SIZE = 256  # A third of it is labeled, so a step sees some 85 labels.
# How much held-out log-likelihood garbage must gain to be believed in. Very few labels can only show so much.
GARBAGE_EVIDENCE, GARBAGE_EVIDENCE_PER_LABEL = 7.0, 0.06
_MAX_BLENDED_LOGITS = 2_000_000  # L-BFGS goes over all of them at each of its steps.
MAX_ROWS = 60_000  # Of labeled rows, and again of unlabeled ones. Their features are held in memory.
QUICK_ROWS, QUICK_STEPS = 10_000, 200  # For a cross-fit that only advises, and must take seconds.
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

    @classmethod
    def of(cls, plan: Plan, split: Split) -> Self:
        """For a frozen plan."""
        consistency = plan.consistency_weight(is_closed=not plan.garbage) if split.num_unlabeled else 0
        return cls(plan.max_steps, plan.may_be_closed, consistency, plan.frozen == "linear", plan.enable_progress_bar)


class CrossFit:
    def __init__(
        self,
        head: Head,
        rows: np.ndarray,
        labels: np.ndarray,
        seed: int,
        limits: tuple[int, int] = (MAX_ROWS, MAX_ROWS),
        weights: np.ndarray | float = 1.0,
    ) -> None:
        """`labels` covers all rows. Of `rows`, `limits` says how many labeled and unlabeled ones are used.

        If `rows` are a sample themselves, `weights` are that sample's.
        """
        self.head, self.labels, self.seed = head, labels, seed
        self.rows_per_chunk = min(2**20 // head.num_classes, 1024)  # Each takes its logits from forty members.
        sample = subsample(rows, labels, head.num_labels, limits, seed)
        self.sample = Sample(sample.rows, sample.weights * weights)
        shuffled = np.random.default_rng([seed, *b"folds"]).permutation(self.sample.rows)
        self.folds = np.zeros(len(labels), np.int64)  # Any fold will do for a row outside the sample.
        self.folds[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(shuffled)) % FOLDS

    def fit(self, features: Tensor, training: Training, report: Report = lambda *_: None) -> None:
        """`features` are those of `sample.rows`. Every rank must call this, and gets the same members."""
        vars(self).update(ranks.on_first(partial(self._fitted, features, training, report), features.device))

    def _fitted(self, features: Tensor, training: Training, report: Report) -> dict[str, Any]:
        """Returns the attributes that fitting has added."""
        given = set(vars(self))
        torch.manual_seed(self.seed)
        head, device, labels = self.head, features.device, self.labels[self.sample.rows]
        units = int(np.clip(4 * head.num_classes, 64, 256))  # More classes need more.
        projection = LinearProjection if training.linear else Projection
        self.projection = projection(features.shape[1], min(max(units, 128), features.shape[1]))
        self.projection.fit(features)
        points, outcomes = self.projection(features), torch.from_numpy(labels).to(device)

        self.ensemble = Ensemble(head, 1 + training.may_be_closed, points.shape[1], units, training.linear).to(device)
        samplers = [self._sampler_without(fold) for fold in range(FOLDS)]
        guesses = self._pseudo_labels(points, outcomes) if training.consistency else []
        steps = self.ensemble.training_steps(points, outcomes, samplers, training.steps, guesses, training.consistency)
        shown = progress_bar("Fitting", training.steps, 0, "steps", training.show_progress, iterable=steps)
        for step, loss in enumerate(shown, start=1):
            if step in (training.steps // 2, training.steps):  # The second half then learns past the mix-ups.
                self._learn_mix_ups(points, outcomes)
                self._learn_labels_on_garbage(points, outcomes)
            if step % _STEPS_PER_REPORT == 0 or step == training.steps:
                report({"train/loss": loss.item()}, step)
        self.ensemble.requires_grad_(False)
        self._blend(points, labels, bool(guesses))
        return {name: value for name, value in vars(self).items() if name not in given}

    def _pseudo_labels(self, points: Tensor, outcomes: Tensor) -> list[PseudoLabels]:
        """For each view of garbage. A fold's are made without its labels."""
        labels, num_labels = self.labels[self.sample.rows], self.head.num_labels
        num_labeled = min((labels != UNLABELED).sum(), _GRAPH_ROWS // 2)
        if num_labels > MAX_CLASSES or not (labels == UNLABELED).any():
            return []
        places = self._subsample((num_labeled, _GRAPH_ROWS - num_labeled)).rows
        folds = torch.from_numpy(self.folds[self.sample.rows[places]]).to(points.device)
        mixture, views = Mixture(points[places], num_labels), [self.head.garbage, False][: len(self.ensemble.heads)]
        guessed = [PseudoLabels(FOLDS, len(points), num_labels + garbage, points.device) for garbage in views]
        for fold in range(FOLDS):
            guesses = mixture.guess(outcomes[places].masked_fill(folds == fold, UNLABELED), views)
            for pseudo_labels, guess in zip(guessed, guesses, strict=True):
                pseudo_labels.keep(fold, places, guess)
        return guessed

    @torch.no_grad()
    def _unseen_logits(self, points: Tensor, places: np.ndarray) -> Iterator[Tensor]:
        """Of shape (views, regularisers, rows, classes), a few rows at a time."""
        for at in in_chunks(places, self.rows_per_chunk):
            yield self.own_fold(self.ensemble(points[at]), self.sample.rows[at])

    def _learn_mix_ups(self, points: Tensor, outcomes: Tensor) -> None:
        is_labeled, heads = outcomes != UNLABELED, self.ensemble.heads
        if not self.head.learns_mix_ups:
            return
        chunks = [
            torch.stack([head.clearest(own.mean(dim=0)) for head, own in zip(heads, logits, strict=True)])
            for logits in self._unseen_logits(points, np.flatnonzero(is_labeled.cpu()))
        ]
        for head, clearest in zip(heads, torch.cat(chunks, dim=1), strict=True):
            head.learn_mix_ups(clearest, outcomes[is_labeled])

    def _learn_labels_on_garbage(self, points: Tensor, outcomes: Tensor) -> None:
        if not (self.head.garbage and self.head.has_floor):
            return
        places, weights = self._subsample((QUICK_ROWS, _RANKED_PILE))
        logits = (of_all[0].mean(dim=0) for of_all in self._unseen_logits(points, places))
        margins = torch.cat([each[:, -1] - each[:, :-1].logsumexp(dim=1) for each in logits])
        self.ensemble.heads[0].learn_labels_on_garbage(margins, outcomes[places], weights)

    def _subsample(self, limits: tuple[int, int]) -> Sample:
        """Of places in `sample.rows`, weighted to stand for all rows."""
        labels = self.labels[self.sample.rows]
        places, weights = subsample(np.arange(len(labels)), labels, self.head.num_labels, limits, self.seed)
        return Sample(places, weights * self.sample.weights)

    def _blend(self, points: Tensor, labels: np.ndarray, has_pseudo_labels: bool) -> None:
        """Fits a blend for each view. Garbage has to be clearly better than none."""
        limit, device = _MAX_BLENDED_LOGITS // self.head.num_classes, points.device
        places, weights = self._subsample((limit, limit))
        logits = torch.cat(list(self._unseen_logits(points, places)), dim=2)
        row_weights = torch.tensor(weights[labels[places]], dtype=torch.float32, device=device)
        # A handful of labels cannot move these far, and that is when pseudo-labels help most.
        trust = has_pseudo_labels * _TRUST * self.head.num_labels / int((labels != UNLABELED).sum())
        shares = [1 + trust * each.pseudo_labels**0.5 for each in REGULARISERS]
        blends = [Blend(view, shares, head).to(device) for view, head in enumerate(self.ensemble.heads)]
        losses = [blend.fit(logits, torch.from_numpy(labels[places]).to(device), row_weights) for blend in blends]
        self.evidence_of_garbage = losses[-1] - losses[0]
        needed = min(GARBAGE_EVIDENCE, GARBAGE_EVIDENCE_PER_LABEL * (labels != UNLABELED).sum())
        view = 0 if self.evidence_of_garbage > needed else -1
        self.open_blend, self.blend, self.held_out_loss = blends[0], blends[view], losses[view]

    @property
    def is_closed(self) -> bool:
        return self.blend is not self.open_blend

    def allow_garbage(self) -> None:
        """Sets aside a verdict that there is none."""
        self.blend = self.open_blend

    def member_logits(self, features: Tensor) -> Tensor:
        return self.ensemble(self.projection(features))

    def own_fold(self, member_logits: Tensor, rows: np.ndarray) -> Tensor:
        """For each row, the logits of the members that it was held out from."""
        return member_logits[:, :, self.folds[rows], torch.arange(len(rows))]

    def held_out_logits(self, features: Tensor, rows: np.ndarray) -> Tensor:
        return self.blend(self.own_fold(self.member_logits(features), rows))

    def logits(self, features: Tensor) -> Tensor:
        """Of all folds together, for rows that none has seen."""
        chunks = features.split(self.rows_per_chunk)
        return torch.cat([self.blend(self.member_logits(chunk)).mean(dim=0) for chunk in chunks])

    @torch.no_grad()
    def install_in(self, network: Network) -> None:
        """The mean of the members' logits is one wide network, which any runtime can run."""
        members, blend = self.ensemble, self.blend
        shares = blend.log_weights.exp()[:, None, None, None] / FOLDS
        hidden_weight = members.hidden_weight[blend.view].mT.flatten(0, 2)
        hidden_bias = members.hidden_bias[blend.view].flatten()
        weight = (shares * members.output_weight[blend.view]).flatten(0, 2).T
        bias = (shares * members.output_bias[blend.view]).sum(dim=(0, 1, 2)) + blend.offsets()
        if isinstance(self.projection, Projection):
            neck = Neck(len(self.projection.centre), components=hidden_weight.shape[1], units=len(hidden_weight))
            neck.projection = self.projection
            neck.hidden.load_state_dict({"weight": hidden_weight, "bias": hidden_bias})
            network.insert_neck(neck)
        else:  # Every layer is linear, and they multiply out to one.
            weight, bias = weight @ hidden_weight @ self.projection.axes.T, weight @ hidden_bias + bias
            bias = bias - weight @ self.projection.centre
        network.linear.load_state_dict({"weight": weight, "bias": bias})
        network.head.load_state_dict(blend.head.state_dict())
        network.requires_grad_(False)

    def _sampler_without(self, fold: int) -> Sampler:
        """Samples places in `sample.rows`."""
        labels, num_labels = self.labels[self.sample.rows], self.head.num_labels
        places = np.flatnonzero(self.folds[self.sample.rows] != fold)
        makes_up = count_outcomes(labels, num_labels) / np.maximum(count_outcomes(labels[places], num_labels), 1)
        return Sampler.favouring_labels(Sample(places, self.sample.weights * makes_up), labels, BATCH_SIZE, self.seed)
