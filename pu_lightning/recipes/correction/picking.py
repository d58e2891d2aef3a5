"""Notices labels that were picked by hand, and grows their classes back to the gaps between the pile's clusters.

A head takes the unpicked part of a class for garbage. The border that it draws then runs through a cluster.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from pu_lightning.heads import UNLABELED
from pu_lightning.recipes.evidence import Picking
from pu_lightning.recipes.frozen.neighbours import Graph
from pu_lightning.recipes.frozen.pseudo_labels import Mixture

# Around random labels, weak features stray into garbage about as much as into the other classes.
_USUAL_GARBAGE, _USUAL_PER_OTHER_CLASS = 0.08, 1.2
_ENOUGH_CLASSES, _ENOUGH_KNOWN = 5, 0.15  # With fewer, or a smaller share, garbage is all that there is to stray into.
_SAME_CLUSTER = 0.77  # A cosine between neighbourhoods.
_MUCH_GARBAGE = 0.2  # Many classes stray nearly this much, as some have look-alikes that no label names.
# Growing a class that was right does harm, so it takes stronger signs: more garbage, most of all around one or two
# classes, and a border that is nearly as like the labels as they are like each other.
_MORE_IF_ALONE, _FEW_CLASSES, _MUCH_AROUND_FEW = 0.15, 2, 0.4
_GAP_PER_GARBAGE = 1 / 6  # The more garbage there is, the further from the labels the border may lie.
_MOST_RECLAIMED, _MOST_GROWTH = 0.5, 1.8  # What the classes get to start with: of the garbage, and of their own size.
_SHARPNESS, _HOLD = 15, 0.75  # From cosines to logits, and how firmly the mixture is held to those.
_JOINED, _JOINED_PAST_CLASSES = 0.15, 1.5


class Border:
    """Between garbage and the classes, as a classifier's `guesses` draw it."""

    def __init__(self, mixture: Mixture, guesses: Tensor, labels: Tensor) -> None:
        self.mixture, self.guesses, self.labels = mixture, guesses, labels
        self.given = F.one_hot(labels + 1, mixture.num_labels + 1)[:, 1:].float()
        self.known_share = (guesses < mixture.num_labels).float().mean().item()
        smooth = F.normalize(mixture.graph.spread(F.normalize(mixture.graph.points), reach=0.95, steps=30))
        self.likeness = smooth @ F.normalize(self.given.T @ smooth).T  # To each class's labels.

    def examine(self) -> Picking:
        known, is_labeled = self.mixture.num_labels, self.labels != UNLABELED
        around = self.mixture.graph.spread(F.one_hot(self.guesses, known + 1).float(), reach=0.9, steps=15)
        around = F.normalize(around[is_labeled], p=1)
        garbage, own = around[:, -1].mean().item(), (around[:, :-1] * self.given[is_labeled]).sum(dim=1).mean().item()
        usual = _USUAL_GARBAGE + _USUAL_PER_OTHER_CLASS * (1 - own - garbage)
        is_surrounded = garbage > (max(usual, _MUCH_GARBAGE) if known >= _ENOUGH_CLASSES else usual)
        can_compare = known >= _ENOUGH_CLASSES and self.known_share >= _ENOUGH_KNOWN
        at_border = self.likeness.amax(dim=1).quantile(1 - self.known_share).item()
        at_labels = (self.likeness * self.given).sum(dim=1)[is_labeled].mean().item()
        noticed = is_surrounded and (can_compare or at_border >= _SAME_CLUSTER)
        much = _MUCH_AROUND_FEW if known <= _FEW_CLASSES else _MUCH_GARBAGE + _MORE_IF_ALONE / known
        return Picking(
            noticed=noticed,
            classes_regrown=noticed and garbage > much and at_labels - at_border < _GAP_PER_GARBAGE * garbage,
            neighbours_called_other=garbage,
            neighbours_in_other_classes=max(1 - own - garbage, 0),
        )

    def regrow(self) -> Tensor:
        """New probabilities for each point. The classes start too large, and clusters of garbage take back theirs."""
        mixture, known = self.mixture, self.mixture.num_labels
        reclaimed = min(_MOST_RECLAIMED, _MOST_GROWTH * self.known_share / (1 - self.known_share))
        threshold = self.likeness.amax(dim=1)[self.guesses == known].quantile(1 - reclaimed).item()
        shares = mixture.settle(_SHARPNESS * F.pad(self.likeness, (0, 1), value=threshold), self.given, _HOLD)
        return mixture.by_class(shares @ _joined(mixture.graph, shares, known))


def _joined(graph: Graph, shares: Tensor, known: int) -> Tensor:
    """Which column each cluster ends in, once those are merged that are far closer than classes are to each other."""
    members = F.one_hot(shares.argmax(dim=1), shares.shape[1]).float()
    edges, ends_in = members.T @ graph.sum_over_edges(members), torch.eye(shares.shape[1], device=shares.device)
    needed = _JOINED + _JOINED_PAST_CLASSES * _closeness(edges)[:known, :known].amax(dim=1).median()
    while known > 1 and (closeness := _closeness(edges)[known:]).max() > needed:
        cluster, into = divmod(int(closeness.argmax()) + known * len(edges), len(edges))
        for table in (ends_in, edges, edges.T):
            table[:, into] += table[:, cluster]
            table[:, cluster] = 0
    return ends_in


def _closeness(edges: Tensor) -> Tensor:
    """The normalised cut between each two clusters."""
    shares = F.normalize(edges, p=1)
    return (shares + shares.T).fill_diagonal_(0)
