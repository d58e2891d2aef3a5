"""Training with a frozen backbone: embed each image once, then cross-fit."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from pu_lightning import ranks
from pu_lightning.classifier import Classifier
from pu_lightning.data.datamodule import PUDataModule
from pu_lightning.data.splits import TRAIN
from pu_lightning.frozen.crossfit import CrossFit

Report = Callable[[dict[str, float], int], None]


def fit_frozen(
    classifier: Classifier, data: PUDataModule, steps: int, may_be_closed: bool, consistency: float, report: Report
) -> CrossFit:
    """Turns `classifier` into the result."""
    data.decode(classifier.preprocessing, list(data.splits), embedder=classifier.eval())
    rows = data.rows_with_loss(classifier.head, consistency)
    cross_fit = CrossFit(classifier.head, rows, data.splits[TRAIN].labels, data.seed)
    cross_fit.fit(embed_rows(classifier, data, cross_fit.sample.rows), steps, may_be_closed, consistency, report)
    cross_fit.install_in(classifier)
    return cross_fit


def embed_rows(classifier: Classifier, data: PUDataModule, rows: np.ndarray) -> Tensor:
    """The features of sorted training rows, on every rank."""
    features = torch.zeros(len(rows), classifier.feature_width, device=classifier.device)
    for batch in data.loader(TRAIN, classifier.device).in_order(rows, "Embedding"):
        features[np.searchsorted(rows, batch.rows.numpy())] = classifier.embed(batch.images)
    return ranks.add_up(features)


def held_out_logits(cross_fit: CrossFit, classifier: Classifier, data: PUDataModule) -> Iterator[tuple[Tensor, Tensor]]:
    """Out-of-fold logits and labels, batch by batch."""
    for rows, images, labels in data.loader(TRAIN, classifier.device).in_order(cross_fit.sample.rows):
        yield cross_fit.held_out_logits(classifier.embed(images), rows.numpy()), labels.to(classifier.device)
