"""Guesses the class of each unlabeled image from the shape of the pile.

Labels are spread along the graph of neighbours. The result starts a mixture of Gaussians, with one for each class and
several for garbage, which a few rounds of expectation-maximisation fit to all images.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pu_lightning.heads import UNLABELED
from pu_lightning.recipes.frozen.borders import claim_clusters, disown_bare_parts
from pu_lightning.recipes.frozen.neighbours import Graph, ridged

MAX_CLASSES = 1000  # With more, the rows that a graph can hold would show the shape of none.
_ROUNDS, _MOST_CLUSTERS = 5, 256
_RIDGE, _LEAST_STRETCH = 0.1, 0.15
_SPARSE = 0.32  # Garbage is first sought where labels are this thin, compared with the middle of their class.
_SIZE_VARIANCE = 0.3  # Of the log of a class's size as one label finds it. It falls with the number of labels.
_STIFFNESS = 0.15  # The gap in log size that shifts a logit by 1. So only doubtful points change their class.
_LABELS_TO_STAND_ALONE = 400
_KEPT_CLASSES = 8


class Mixture:
    def __init__(self, points: Tensor, num_labels: int) -> None:
        self.points = points / points.std(dim=0).clamp(min=1e-6) ** 0.25  # Or the first few components decide all.
        self.num_labels, self.graph = num_labels, Graph(self.points)
        self._second_moment = self.points.T @ self.points

    def guess(self, labels: Tensor, with_garbage: bool) -> Tensor:
        """p(y | x) for each point, with any garbage last."""
        given = F.one_hot(labels + 1, self.num_labels + 1)[:, 1:].float()
        density, by_labels = self._label_density(given, labels == UNLABELED), self._by_labels_alone(given)
        return (self._open if with_garbage else self._closed)(given, density.log(), by_labels)

    def settle(self, logits: Tensor, given: Tensor, hold: float) -> Tensor:
        """From logits with garbage last to shares in the classes and in clusters of garbage. It may `hold` to them."""
        known, clusters = self.num_labels, self._garbage_clusters
        shares = logits.softmax(dim=1)
        shares = torch.cat([shares[:, :known], _k_means(self.graph.points, shares[:, known], clusters)], dim=1)
        return self._rounds(
            shares, given, hold * torch.cat([logits, logits[:, known:].expand(-1, clusters - 1)], dim=1)
        )

    def by_class(self, shares: Tensor) -> Tensor:
        return torch.cat([shares[:, : self.num_labels], shares[:, self.num_labels :].sum(dim=1, keepdim=True)], dim=1)

    def discriminants(self, shares: Tensor) -> Tensor:
        """The points, shrunk where each cluster varies and stretched where clusters differ. The best axes come last."""
        within = self._gaussians(shares, self._second_moment)[1]
        whitening = torch.linalg.inv(torch.linalg.cholesky(ridged(within, _RIDGE))).T
        between = whitening.T @ (self._second_moment / len(shares) - within) @ whitening
        ratios, axes = (part.float() for part in torch.linalg.eigh(between.double()))
        return self.points @ (whitening @ axes * (1 - 1 / (ratios.clamp(min=0) + 1) + _LEAST_STRETCH).sqrt())

    @property
    def _garbage_clusters(self) -> int:
        return min(3 * max(self.num_labels, 12) // 2, len(self.points) // 20 + 1, _MOST_CLUSTERS)

    def _by_labels_alone(self, given: Tensor) -> Tensor:
        """Logits of at most 0. They part classes whose images are each other's neighbours, given labels enough."""
        labeled = self.points[given.any(dim=1)]
        logits = self._gaussian_logits(given, labeled.T @ labeled, ridge=1)
        return (logits - logits.amax(dim=1, keepdim=True)) * min(len(labeled) / _LABELS_TO_STAND_ALONE, 1)

    def _label_density(self, given: Tensor, in_pile: Tensor) -> Tensor:
        """Near 1 within a class, however many labels it has."""
        # The denser the labels, the nearer the next one is. A longer reach would only carry them into garbage.
        reach = float(np.clip(1 - 1.4 * (~in_pile).float().mean().item(), 0.8, 0.95))
        spread = self.graph.spread(F.pad(given, (0, 1), value=1), reach, steps=min(round(2.4 / (1 - reach)), 30))
        density = spread[:, :-1] / spread[:, -1:]
        typical = density[in_pile].square().sum(dim=0) / density[in_pile].sum(dim=0).clamp(min=1e-9)
        return density / typical.clamp(min=1e-3 / len(given)) + 1e-12

    def _closed(self, given: Tensor, log_density: Tensor, by_labels: Tensor) -> Tensor:
        logits, anchor = 4 * log_density + by_labels, 0.7 * log_density + by_labels / 4
        for _ in range(_ROUNDS):
            logits = _evened_out(self._refit(logits.softmax(dim=1), given) + anchor, given.sum(dim=0))
        return logits.softmax(dim=1)

    def _open(self, given: Tensor, log_density: Tensor, by_labels: Tensor) -> Tensor:
        known, clusters = self.num_labels, self._garbage_clusters
        is_garbage = F.pad(4 * log_density, (0, 1), value=4 * math.log(_SPARSE)).softmax(dim=1)[:, known:]
        own = (4 * log_density + by_labels).softmax(dim=1) * (1 - is_garbage)
        shares = torch.cat([own, _k_means(self.graph.points, is_garbage[:, 0], clusters)], dim=1)
        anchor = F.pad(1.5 * log_density + by_labels / 4, (0, clusters), value=1.5 * math.log(_SPARSE))
        shares = self._rounds(shares, given, anchor)
        return disown_bare_parts(self.points, claim_clusters(self.graph, shares, given), given)

    def _rounds(self, shares: Tensor, given: Tensor, anchor: Tensor) -> Tensor:
        for _ in range(_ROUNDS):
            shares = (self._refit(shares, F.pad(given, (0, self._garbage_clusters))) + anchor).softmax(dim=1)
        return shares

    def _refit(self, shares: Tensor, given: Tensor) -> Tensor:
        """One round: from each point's shares in the Gaussians to new logits of those shares."""
        shares = torch.where(given.any(dim=1, keepdim=True), given, shares)
        logits = self._gaussian_logits(shares, self._second_moment, _RIDGE)
        # Softened, so that neighbours have a say, and sharpened again.
        return 2 * (self.graph.spread((logits / 2).softmax(dim=1), reach=0.5, steps=2) + 1e-9).log()

    def _gaussian_logits(self, shares: Tensor, second_moment: Tensor, ridge: float) -> Tensor:
        """Linear discriminant analysis. `second_moment` is that of the points that have shares."""
        means, within = self._gaussians(shares, second_moment)
        slopes = torch.linalg.solve(ridged(within, ridge), means.T)
        return self.points @ slopes - (means.T * slopes).sum(dim=0) / 2

    def _gaussians(self, shares: Tensor, second_moment: Tensor) -> tuple[Tensor, Tensor]:
        """Their means, and the covariance that they share."""
        sizes = shares.sum(dim=0)[:, None] + 1e-6
        means = shares.T @ self.points / sizes
        within = (second_moment - (means * sizes).T @ means) / sizes.sum()
        # With one label a class there is no spread to see, so a little of the whole's stands in.
        return means, within + self._second_moment * (1e-3 / len(shares))


class PseudoLabels:
    """The likeliest classes of some rows, as each fold guessed them. All of them would take rows × classes."""

    def __init__(self, folds: int, num_rows: int, num_classes: int, device: torch.device) -> None:
        self.probabilities = torch.zeros(folds, num_rows, min(_KEPT_CLASSES, num_classes), device=device)
        self.classes = torch.zeros_like(self.probabilities, dtype=torch.long)

    def keep(self, fold: int, rows: np.ndarray, guesses: Tensor) -> None:
        self.probabilities[fold, rows], self.classes[fold, rows] = guesses.topk(self.classes.shape[2])

    def of(self, rows: Tensor, num_classes: int) -> Tensor:
        """Takes rows for each fold. One without a guess gets zeros."""
        folds = torch.arange(len(rows), device=rows.device)[:, None]
        zeros = self.probabilities.new_zeros(*rows.shape, num_classes)
        return zeros.scatter_(2, self.classes[folds, rows], self.probabilities[folds, rows])


def _evened_out(logits: Tensor, label_counts: Tensor) -> Tensor:
    """Pulls the class sizes together, if they differ no more than so few labels would make them seem to.

    Without this, a class with an unlucky label swallows its neighbour. Sizes may still follow the label counts.
    """
    shares = logits.softmax(dim=1)
    log_sizes, log_labels = ((part + 1).log() for part in (shares.sum(dim=0), label_counts))
    surprise, trend = log_sizes - log_sizes.mean(), log_labels - log_labels.mean()
    # Holding out a fold makes equal counts differ a little, which is no trend.
    surprise = surprise - trend * (trend @ surprise / (trend @ trend + 0.02 * len(trend))).clamp(0, 1)
    pull = ((_SIZE_VARIANCE / label_counts.clamp(min=1)).mean() / surprise.var()).clamp(max=1) ** 2
    wanted = (log_sizes - pull * surprise).softmax(dim=0) * (len(logits) + len(log_sizes))
    shift = torch.zeros_like(wanted)
    for _ in range(8 if pull > 0.05 else 0):
        sizes = shift.exp() * ((1 / (shares @ shift.exp())) @ shares)  # Of the softmax of the shifted logits.
        shortfall = (wanted / (sizes + 1)).log()
        shift = shift + 2 * (shortfall - _STIFFNESS * shift)
    return logits + shift


def _k_means(points: Tensor, weights: Tensor, count: int) -> Tensor:
    """Each point's weight, in the column of its cluster."""
    means = points[torch.multinomial(weights + 1e-9, count)]
    weighted = F.pad(points, (0, 1), value=1) * weights[:, None]
    for _ in range(8):
        closest = torch.addmm(-means.square().sum(dim=1) / 2, points, means.T).argmax(dim=1)
        sums = weighted.new_zeros(count, weighted.shape[1]).index_add_(0, closest, weighted)
        means = sums[:, :-1] / (sums[:, -1:] + 1e-6)
    return weights.new_zeros(len(points), count).scatter_(1, closest[:, None], weights[:, None])
