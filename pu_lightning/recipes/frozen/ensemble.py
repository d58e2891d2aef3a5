"""Many small networks, trained side by side: a member for each regulariser and each fold."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pu_lightning.data.sampling import Sampler
from pu_lightning.heads import HEAD_LR, NEVER, UNLABELED, Head
from pu_lightning.recipes.frozen.neighbours import nearest
from pu_lightning.recipes.frozen.pseudo_labels import PseudoLabels

FOLDS = 5  # Each member sees four fifths of the labels. More folds cost time, and add little to that.
_MAX_REFERENCE_POINTS = 10_000  # Neighbours are sought among so many, which keeps the search linear in the rows.
_ENOUGH_LABELS_A_CLASS = 50
_PILE_FOR_FULL_WEIGHT = 16  # Unlabeled rows per label. In a smaller pile, a guess would weigh as much as a label.
_MEMORISED_ROWS = 600  # In so few, though, only the guesses keep a member from learning which rows are labeled.
_LR, _LR_UNITS = 0.01, 96  # A member with more hidden units than this learns more slowly, as their steps add up.


@dataclass(frozen=True)
class Regulariser:
    noise: float  # The deviation of Gaussian noise.
    pull: float  # How far a point moves towards a random one of its neighbours.
    jitter: float  # The weight of a step between two neighbours elsewhere: the kind of change that keeps the class.
    pseudo_labels: float  # The weight of the pile's pseudo-labels, against that of all labels.


# The blend weighs these for the data at hand. The first two hold where neighbours are no guide to the class.
REGULARISERS = [
    Regulariser(noise=0.2, pull=0.0, jitter=0.3, pseudo_labels=0),
    Regulariser(noise=0.5, pull=0.0, jitter=0.0, pseudo_labels=0),
    Regulariser(noise=0.3, pull=0.5, jitter=1.0, pseudo_labels=1),
    Regulariser(noise=0.2, pull=0.0, jitter=0.0, pseudo_labels=4),
]
MAIN_REGULARISERS = REGULARISERS[::2]


class Ensemble(nn.Module):
    """The members share a head. If they are `closed`, they take its garbage class to be empty."""

    def __init__(
        self, head: Head, regularisers: list[Regulariser], components: int, units: int, linear: bool, closed: bool
    ) -> None:
        super().__init__()
        self.head, self.regularisers = copy.deepcopy(head).requires_grad_(), regularisers
        self.activation, self.has_garbage = nn.Identity() if linear else nn.ReLU(), head.garbage and not closed
        shape = (len(regularisers), FOLDS)
        self.hidden_weight = nn.Parameter(torch.randn(*shape, components, units) / 4)
        self.hidden_bias = nn.Parameter(torch.zeros(*shape, 1, units))
        self.output_weight = nn.Parameter(torch.zeros(*shape, units, head.num_classes))
        self.output_bias = nn.Parameter(torch.zeros(*shape, 1, head.num_classes))
        self.output_bias.data[..., -1] = NEVER * closed

    def forward(self, points: Tensor, fold: int | slice = slice(None)) -> Tensor:
        """Logits of shape (regularisers, folds, rows, classes), or without the second if one `fold` is named."""
        hidden = self.activation(points @ self.hidden_weight[:, fold] + self.hidden_bias[:, fold])
        return hidden @ self.output_weight[:, fold] + self.output_bias[:, fold]

    def unseen_logits(self, points: Tensor, folds: np.ndarray) -> Tensor:
        """For each point, only those of the members of its own fold, which never saw it."""
        places = [torch.from_numpy(np.flatnonzero(folds == fold)) for fold in range(FOLDS)]
        logits = torch.cat([self(points[at], fold) for fold, at in enumerate(places)], dim=1)
        return logits[:, torch.cat(places).argsort()]

    def training_steps(
        self,
        perturb: "Perturbation",
        labels: Tensor,
        samplers: list[Sampler],
        steps: int,
        pseudo_labels: PseudoLabels | None,
        consistency: float,
    ) -> Iterator[Tensor]:
        """Yields the loss of the outcomes. Takes a sampler for each fold."""
        head, num_labeled = self.head, int((labels != UNLABELED).sum())
        scarcity = max(_ENOUGH_LABELS_A_CLASS * head.num_labels / num_labeled, 1)
        optimizer = self._optimizer(scarcity, bool(pseudo_labels))
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        # The fewer the labels, the sooner a member learns them by heart, and the more the guesses must hold it back.
        pile_weight = max((len(labels) / num_labeled - 1) / _PILE_FOR_FULL_WEIGHT, _MEMORISED_ROWS / len(labels))
        trust = self.output_bias.new_tensor([each.pseudo_labels for each in self.regularisers])[:, None, None]
        trust = trust * consistency * min(pile_weight, 1) * scarcity
        taught = slice(sum(not each.pseudo_labels for each in self.regularisers), None)  # They come last.
        for step in range(steps):
            drawn = zip(*(sampler.at(step) for sampler in samplers), strict=True)
            rows, weights = (torch.from_numpy(np.stack(part)).to(labels.device) for part in drawn)
            logits, outcomes = self(perturb(rows)), labels[rows].expand(len(self.regularisers), -1, -1)
            losses = head(logits.flatten(0, 2), outcomes.flatten()).view_as(outcomes)
            loss = outcome_loss = (losses * weights.float()).sum() / FOLDS
            if pseudo_labels:
                targets = pseudo_labels.of(rows, head.num_classes) * (outcomes[0] == UNLABELED)[..., None]
                penalties = head.pseudo_label_loss(logits[taught], targets)
                loss = loss + (trust[taught] * penalties).sum() / targets.sum().clamp(min=1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            yield outcome_loss.detach() / len(self.regularisers)

    def _optimizer(self, scarcity: float, has_pseudo_labels: bool) -> torch.optim.Optimizer:
        """With few labels a head learns slowly, or the class whose frequency falls first would swallow the pile."""
        # Garbage, whose size is unknown, needs the full pace. Pseudo-labels then hold the pile in place.
        pace = 1 if has_pseudo_labels and self.has_garbage else scarcity**-2
        groups: list[dict[str, Any]] = [{"params": self.parameters(recurse=False)}]
        groups += [
            {"params": [parameter], "lr": pace * HEAD_LR / self.head.parameter_scale(name)}
            for name, parameter in self.head.named_parameters()
        ]
        return torch.optim.Adam(groups, _LR * min(1, math.sqrt(_LR_UNITS / self.hidden_bias.shape[-1])), fused=True)


class Perturbation:
    """Augmentation for points. Without it, even a linear head memorises which rows are labeled."""

    def __init__(self, points: Tensor, regularisers: list[Regulariser]) -> None:
        self.points = points
        self.references = points[torch.randperm(len(points))[:_MAX_REFERENCE_POINTS]]
        _, self.neighbours = nearest(points, self.references)
        strengths = points.new_tensor([[each.noise, each.pull, each.jitter] for each in regularisers])
        self.noise, self.pull, self.jitter = strengths.T[:, :, None, None, None]

    def __call__(self, rows: Tensor) -> Tensor:
        elsewhere = torch.randint_like(rows[0], len(self.points))  # The folds share these draws, to save time.
        jitter = self._neighbour_of(elsewhere) - F.embedding(elsewhere, self.points)
        noise = self.noise * torch.randn_like(jitter) + self.jitter * jitter
        return torch.lerp(F.embedding(rows, self.points), self._neighbour_of(rows), self.pull).add_(noise)

    def _neighbour_of(self, rows: Tensor) -> Tensor:
        """`embedding` is several times faster than indexing."""
        return F.embedding(self.neighbours[rows, torch.randint_like(rows, self.neighbours.shape[1])], self.references)
