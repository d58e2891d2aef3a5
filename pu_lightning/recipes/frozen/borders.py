"""Redraws the border between the classes and garbage, by asking which clusters have their share of the labels.

`given` has a row for each point: its label as a one-hot vector, or zeros.
"""

import torch
from torch import Tensor

from pu_lightning.recipes.frozen.neighbours import Graph

_STRAY = 0.02  # How dense a class's labels are on garbage, against on the class itself.
_STRAY_NEXT_DOOR = 0.05  # And on garbage so like the class that it was taken for it.
_LABELS_PER_DIRECTION, _MOST_DIRECTIONS = 3, 16
_LOG_ODDS_OF_A_BARE_PART = -2.5


def claim_clusters(graph: Graph, shares: Tensor, given: Tensor) -> Tensor:
    """From shares in the classes and in many clusters of garbage, to shares in the classes and in garbage.

    A cluster is part of a class as far as that class's labels are dense on it. Most are wholly one thing or the other.
    """
    known, is_labeled = given.shape[1], given.any(dim=1, keepdim=True)
    # A label pulls its own point into the class, so its neighbours must say where it lies.
    around = graph.sum_over_edges(shares * ~is_labeled) + 1e-3 * shares
    places = torch.where(is_labeled, around / around.sum(dim=1, keepdim=True), shares)
    frequency = (given * places[:, :known]).sum(dim=0).clamp(min=1) / (places[:, :known].sum(dim=0) + 1)
    seen, expected = places[:, known:].T @ given, frequency * (places[:, known:].sum(dim=0)[:, None] + 1)

    claimed, has_a_label = seen / expected, seen > 0.7
    claimed[has_a_label] = _likely_share(seen[has_a_label], expected[has_a_label])
    claimed = claimed / claimed.sum(dim=1, keepdim=True).clamp(min=1)
    garbage = shares[:, known:] @ (1 - claimed.sum(dim=1, keepdim=True)).clamp(min=0)
    return torch.cat([shares[:, :known] + shares[:, known:] @ claimed, garbage], dim=1)


def _likely_share(seen: Tensor, expected: Tensor) -> Tensor:
    """The posterior mean of a cluster's share in a class. Its labels are Poisson, with `expected` if it all is."""
    shares = torch.linspace(0, 1, 15, device=seen.device)
    prior = torch.full_like(shares, 1 / 4 / len(shares))  # A quarter of the clusters are mixed.
    prior[0], prior[-1] = prior[0] + 1 / 2, prior[-1] + 1 / 4
    density = _STRAY + (1 - _STRAY) * shares
    return (seen[:, None] * density.log() - expected[:, None] * density + prior.log()).softmax(dim=1) @ shares


def disown_bare_parts(points: Tensor, guesses: Tensor, given: Tensor) -> Tensor:
    """Where a class falls into two clusters and one has no labels, that one is garbage which looks like it."""
    likeliest, guesses = guesses.argmax(dim=1), guesses.clone()
    for label in range(given.shape[1]):
        rows = (likeliest == label).nonzero()[:, 0]
        moved = guesses[rows, label] * _chance_of_being_bare(points[rows], given[rows, label] > 0)
        guesses[rows, label] -= moved
        guesses[rows, -1] += moved
    return guesses


def _chance_of_being_bare(points: Tensor, is_labeled: Tensor) -> Tensor | float:
    """For each point of one class."""
    num_labeled = int(is_labeled.sum())
    directions = min(num_labeled // _LABELS_PER_DIRECTION, _MOST_DIRECTIONS, points.shape[1])
    if not directions or len(points) < 2 * num_labeled:
        return 0.0
    whitened = torch.pca_lowrank(points, min(directions + 4, *points.shape), niter=3)[0][:, :directions]
    is_far = whitened @ whitened[is_labeled].mean(dim=0) < 0
    for _ in range(5):  # Two-means moves the cut from where the labels thin out to where the images do.
        near, far = (whitened[side].sum(dim=0) / side.sum().clamp(min=1) for side in (~is_far, is_far))
        is_far = whitened @ (far - near) > (far @ far - near @ near) / 2

    # The chance that a label is on the far side, if that is part of the class and if it is not.
    share = is_far.float().mean().clamp(0.01, 0.99)
    if_bare = _STRAY_NEXT_DOOR * share / (_STRAY_NEXT_DOOR * share + 1 - share)
    evidence = torch.where(is_far[is_labeled], if_bare / share, (1 - if_bare) / (1 - share)).log().sum()
    # The labels chose the cut, which by luck alone gains half a nat for each direction.
    return is_far * (evidence - directions / 2 + _LOG_ODDS_OF_A_BARE_PART).sigmoid()
