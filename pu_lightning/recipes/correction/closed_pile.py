"""Notices hand-picked labels where there is no garbage. One class then swallows the unpicked parts of the others."""

import torch
from torch import Tensor

from pu_lightning.heads import UNLABELED
from pu_lightning.recipes.frozen.ensemble import FOLDS
from pu_lightning.recipes.frozen.pseudo_labels import Mixture

# The share of the pile that must be disputed past what the labels lead to expect, and the standard errors on top.
_LEAST_EXCESS, _ERRORS = 0.05, 3


def redraw_if_picked(mixture: Mixture, guesses: Tensor, labels: Tensor) -> Tensor | None:
    """The mixture's probabilities, which picking hardly moves, if they refute a classifier's `guesses`.

    A class that is truly large has random labels all over it, so the mixture disputes as many of those as of its pile.
    """
    folds, is_labeled = labels.argsort(stable=True).argsort() % FOLDS, labels != UNLABELED
    by_fold = torch.stack([mixture.guess(labels.masked_fill(folds == fold, UNLABELED), False) for fold in range(FOLDS)])
    is_disputed = by_fold.argmax(dim=2).gather(0, folds[None])[0] != guesses
    in_pile, labeled, disputed = (
        classes.bincount(minlength=mixture.num_labels)
        for classes in (guesses[~is_labeled], labels[is_labeled], labels[is_labeled & is_disputed])
    )
    shares, rates = in_pile / in_pile.sum(), (disputed + 1) / (labeled + 2)
    excess = is_disputed[~is_labeled].float().mean() - shares @ rates
    error = (shares.square() @ (rates * (1 - rates) / (labeled + 1))).sqrt()
    return by_fold.mean(dim=0) if excess > _LEAST_EXCESS + _ERRORS * error else None
