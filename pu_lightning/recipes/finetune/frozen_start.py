"""A frozen fit on a pretrained backbone: where fine-tuning starts, and the score that it has to beat."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pu_lightning.data.parallel import in_chunks
from pu_lightning.data.splits import Split
from pu_lightning.heads import UNLABELED
from pu_lightning.model.classifier import Classifier
from pu_lightning.recipes.finetune.datamodule import PUDataModule
from pu_lightning.recipes.frozen.crossfit import CrossFit
from pu_lightning.recipes.frozen.fit import frozen_counterpart
from pu_lightning.recipes.frozen.judges import could_see_garbage, embed_rows
from pu_lightning.recipes.frozen.neighbours import ridged
from pu_lightning.recipes.frozen.views import QUICK_ROWS, Training, View, rows_per_chunk
from pu_lightning.recipes.plan import Plan


class FrozenStart(NamedTuple):
    head: dict[str, Tensor]
    linear: dict[str, Tensor]
    is_closed: bool
    held_out_loss: float
    piles: list[list[float]]  # Its counts of the images with no label and no answer: for each plausible view.


def fit_frozen_start(embedder: Classifier, data: PUDataModule, plan: Plan) -> FrozenStart:
    """Never sees the held-out rows, so they judge it and the fine-tuned network alike. Every rank must call this."""
    labels, held_out = data.split.labels, data.held_out
    cross_fit = CrossFit(embedder.head, data.fitted.rows, labels, plan.seed, weights=data.fitted.weights)
    rows = np.union1d(cross_fit.sample.rows, held_out.rows)
    loader = data.cache.open_sample(data.split.take(rows), embedder.preprocessing, embedder.device, embedder)
    features = embed_rows(embedder, loader, loader.rows)
    fitted = features[np.searchsorted(rows, cross_fit.sample.rows)]
    cross_fit.fit(fitted, Training.of(frozen_counterpart(plan, data.split), data.split))

    outcomes = torch.from_numpy(labels[held_out.rows]).to(features.device)
    losses = cross_fit.fitted_head(cross_fit.logits(features[np.searchsorted(rows, held_out.rows)]), outcomes)
    loss = np.average(losses.cpu().numpy(), weights=held_out.weights[labels[held_out.rows]]).item()
    if cross_fit.is_closed and not could_see_garbage(cross_fit, fitted):  # Better features may yet find some.
        cross_fit.allow_garbage()
    some = fitted[:: len(fitted) // QUICK_ROWS + 1]
    linear = _nearest_linear_layer(some, cross_fit.logits(some))
    piles = [_count_pile(cross_fit, view, fitted, data.split) for view in cross_fit.plausible_views]
    return FrozenStart(cross_fit.fitted_head.cpu().state_dict(), linear, cross_fit.is_closed, loss, piles)


def _count_pile(cross_fit: CrossFit, view: View, features: Tensor, split: Split) -> list[float]:
    is_open = (split.labels == UNLABELED) & (split.answers["class"] == UNLABELED)
    rows, total = cross_fit.sample.rows, features.new_zeros(cross_fit.head.num_classes)
    for at in in_chunks(np.flatnonzero(is_open[rows]), rows_per_chunk(cross_fit.head)):
        outcomes = torch.full((len(at),), UNLABELED, device=features.device)
        total += cross_fit.posterior(features[at], rows[at], outcomes, view).sum(dim=0)
    return (F.normalize(total, p=1, dim=0) * int(is_open.sum())).tolist()


def _nearest_linear_layer(features: Tensor, logits: Tensor) -> dict[str, Tensor]:
    """By least squares. The ridge keeps it off faint directions, which the first steps would change."""
    centred = features - features.mean(dim=0)
    weight = torch.linalg.solve(ridged(centred.T @ centred, 0.1), centred.T @ logits).T
    return {"weight": weight.cpu(), "bias": (logits.mean(dim=0) - weight @ features.mean(dim=0)).cpu()}
