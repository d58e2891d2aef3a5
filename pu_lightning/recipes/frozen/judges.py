"""Quick cross-fits that answer what a trained network cannot: which labels are wrong, and whether there is garbage."""

import copy

import numpy as np
import torch
from torch import Tensor

from pu_lightning import ranks
from pu_lightning.data.loader import Loader
from pu_lightning.data.parallel import own_batches
from pu_lightning.heads import UNLABELED, ModifiedSoftmax
from pu_lightning.model.classifier import Classifier
from pu_lightning.recipes.evidence import Evidence
from pu_lightning.recipes.frozen.crossfit import CrossFit
from pu_lightning.recipes.frozen.views import QUICK_ROWS, QUICK_STEPS, Training
from pu_lightning.recipes.plan import Plan

_PILE_ROWS = 2000  # Enough to show what garbage looks like. Each costs a pass through the backbone.
_MAX_ERROR_OF_CHANCE = 0.4  # Features that err more often, as a share of guessing's rate, are too weak to tell.


def embed_rows(classifier: Classifier, loader: Loader, rows: np.ndarray) -> Tensor:
    """The features of sorted rows, on every rank."""
    features = torch.zeros(len(rows), classifier.feature_width, device=classifier.device)
    for batch in loader.in_order(rows, "Embedding"):
        features[np.searchsorted(rows, batch.rows)] = classifier.embed(batch.images)
    return ranks.add_up(features)


def judge_labels(
    evidence: Evidence, embedder: Classifier, loader: Loader, plan: Plan, judge: CrossFit | None = None
) -> None:
    """Each label is judged by networks that were fitted without it, through a head with a floor.

    If there is no such `judge` yet, one is fitted: with the run's own head if that has a floor, else with the default.
    """
    labels = loader.split.labels
    labeled = loader.rows[labels[loader.rows] != UNLABELED]

    def record(judge: CrossFit, rows: np.ndarray, features: Tensor) -> None:
        given = torch.as_tensor(labels[rows], device=features.device)
        evidence.record_doubts(rows, judge.held_out_logits(features, rows), given, judge.fitted_head)

    if judge is None or not judge.head.has_floor:
        judge, features = _fit_judge(embedder, loader, plan)
        # The judge's own rows need no second pass through the backbone.
        for places in own_batches(np.flatnonzero(labels[judge.sample.rows] != UNLABELED), loader.rows_per_batch):
            record(judge, judge.sample.rows[places], features[places])
        labeled = np.setdiff1d(labeled, judge.sample.rows)
    for rows, images, _ in loader.in_order(labeled, "Checking labels"):
        record(judge, rows, embedder.embed(images))


def looks_closed(embedder: Classifier, loader: Loader, plan: Plan) -> bool:
    """Whether the pile seems to hold no garbage, judged on the features of a network that is yet to be trained.

    Training cannot tell: once a network starts to memorise its labels, it calls the rest of their class garbage.
    """
    cross_fit = CrossFit(embedder.head, loader.rows, loader.split.labels, plan.seed, limits=(QUICK_ROWS, QUICK_ROWS))
    features = embed_rows(embedder, loader, cross_fit.sample.rows)
    training = Training(QUICK_STEPS, may_be_closed=True, consistency=1, show_progress=plan.enable_progress_bar)
    cross_fit.fit(features, training)
    return cross_fit.is_closed and could_see_garbage(cross_fit, features)


def could_see_garbage(cross_fit: CrossFit, features: Tensor) -> bool:
    """Features that do not tell the known classes apart would not show garbage either."""
    labels, rows, num_labels = cross_fit.labels, cross_fit.sample.rows, cross_fit.head.num_labels
    places: np.ndarray = np.flatnonzero(labels[rows] != UNLABELED)[:: num_labels // 100 + 1]
    guesses = cross_fit.held_out_logits(features[places], rows[places]).argmax(dim=1).cpu().numpy()
    return bool((guesses != labels[rows[places]]).mean() < _MAX_ERROR_OF_CHANCE * (1 - 1 / num_labels))


def _fit_judge(embedder: Classifier, loader: Loader, plan: Plan) -> tuple[CrossFit, Tensor]:
    """Also returns the features of its sample."""
    split, own = loader.split, embedder.head
    head = copy.deepcopy(own) if own.has_floor else ModifiedSoftmax(own.num_labels, own.garbage, floor=True)
    head.cpu().requires_grad_().start_from(torch.tensor(split.label_counts), split.num_unlabeled)
    judge = CrossFit(head, loader.rows, split.labels, plan.seed, (QUICK_ROWS, _PILE_ROWS))
    features = embed_rows(embedder, loader, judge.sample.rows)
    judge.fit(features, Training(QUICK_STEPS, show_progress=plan.enable_progress_bar))
    return judge, features
