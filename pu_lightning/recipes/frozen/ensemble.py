"""Many small networks, trained side by side: a member for each view of garbage, each regulariser and each fold."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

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


class Ensemble(nn.Module):
    """The members of one view share a head. Those of a second view assume that there is no garbage."""

    def __init__(self, head: Head, views: int, components: int, units: int, linear: bool) -> None:
        super().__init__()
        self.activation = nn.Identity() if linear else nn.ReLU(inplace=True)
        shape = (views, len(REGULARISERS), FOLDS)
        self.hidden_weight = nn.Parameter(torch.randn(*shape, components, units) / 4)
        self.hidden_bias = nn.Parameter(torch.zeros(*shape, 1, units))
        self.output_weight = nn.Parameter(torch.zeros(*shape, units, head.num_classes))
        self.output_bias = nn.Parameter(torch.zeros(*shape, 1, head.num_classes))
        self.output_bias.data[1:, ..., -1] = NEVER
        self.heads = [copy.deepcopy(head).requires_grad_() for _ in range(views)]
        self.head_modules = nn.ModuleList(self.heads)

    def forward(self, points: Tensor) -> Tensor:
        """Logits of shape (views, regularisers, folds, rows, classes)."""
        return self.activation(points @ self.hidden_weight + self.hidden_bias) @ self.output_weight + self.output_bias

    def training_steps(
        self,
        points: Tensor,
        labels: Tensor,
        samplers: list[Sampler],
        steps: int,
        pseudo_labels: list[PseudoLabels],
        consistency: float,
    ) -> Iterator[Tensor]:
        """Yields the loss of the outcomes. Takes a sampler for each fold, and any pseudo-labels for each view."""
        num_labeled = int((labels != UNLABELED).sum())
        scarcity = max(_ENOUGH_LABELS_A_CLASS * self.heads[0].num_labels / num_labeled, 1)
        perturb, optimizer = _Perturbation(points), self._optimizer(scarcity, bool(pseudo_labels))
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        # The fewer the labels, the sooner a member learns them by heart, and the more the guesses must hold it back.
        pile_weight = max((len(labels) / num_labeled - 1) / _PILE_FOR_FULL_WEIGHT, _MEMORISED_ROWS / len(labels))
        trust = points.new_tensor([each.pseudo_labels for each in REGULARISERS])[:, None, None]
        trust = trust * consistency * min(pile_weight, 1) * scarcity
        taught = slice(sum(not each.pseudo_labels for each in REGULARISERS), None)  # They come last.
        for step in range(steps):
            drawn = zip(*(sampler.at(step) for sampler in samplers), strict=True)
            rows, weights = (torch.from_numpy(np.stack(part)).to(points.device) for part in drawn)
            logits, outcomes = self(perturb(rows)), labels[rows].expand(len(REGULARISERS), -1, -1)
            losses = [head(own.flatten(0, 2), outcomes.flatten()) for head, own in zip(self.heads, logits, strict=True)]
            loss = outcome_loss = (torch.stack(losses).view(-1, *outcomes.shape) * weights.float()).sum() / FOLDS
            for head, own, guesses in zip(self.heads, logits, pseudo_labels, strict=False):
                targets = guesses.of(rows, head.num_classes) * (outcomes[0] == UNLABELED)[..., None]
                penalties = head.pseudo_label_loss(own[taught], targets)
                loss = loss + (trust[taught] * penalties).sum() / targets.sum().clamp(min=1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            yield outcome_loss.detach() / (len(self.heads) * len(REGULARISERS))

    def _optimizer(self, scarcity: float, has_pseudo_labels: bool) -> torch.optim.Optimizer:
        """With few labels a head learns slowly, or the class whose frequency falls first would swallow the pile."""
        groups: list[dict[str, Any]] = [{"params": self.parameters(recurse=False)}]
        for view, head in enumerate(self.heads):
            # Garbage, whose size is unknown, needs the full pace. Pseudo-labels then hold the pile in place.
            pace = 1 if has_pseudo_labels and head.garbage and view == 0 else scarcity**-2
            groups += [
                {"params": [parameter], "lr": pace * HEAD_LR / head.parameter_scale(name)}
                for name, parameter in head.named_parameters()
            ]
        return torch.optim.Adam(groups, _LR * min(1, math.sqrt(_LR_UNITS / self.hidden_bias.shape[-1])), fused=True)


class _Perturbation:
    """Augmentation for points. Without it, even a linear head memorises which rows are labeled."""

    def __init__(self, points: Tensor) -> None:
        self.points = points
        self.references = points[torch.randperm(len(points))[:_MAX_REFERENCE_POINTS]]
        _, self.neighbours = nearest(points, self.references)
        strengths = points.new_tensor([[each.noise, each.pull, each.jitter] for each in REGULARISERS])
        self.noise, self.pull, self.jitter = strengths.T[:, :, None, None, None]

    def __call__(self, rows: Tensor) -> Tensor:
        elsewhere = torch.randint_like(rows[0], len(self.points))  # The folds share these draws, to save time.
        noise = self.noise * torch.randn_like(self.points[elsewhere]) + self.jitter * self._to_neighbour(elsewhere)
        return torch.addcmul(self.points[rows], self.pull, self._to_neighbour(rows)).add_(noise)

    def _to_neighbour(self, rows: Tensor) -> Tensor:
        choice = torch.randint_like(rows, self.neighbours.shape[1])
        return self.references[self.neighbours[rows, choice]] - self.points[rows]
