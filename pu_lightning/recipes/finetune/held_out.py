"""The scores of a pass over held-out rows."""

from typing import Literal

import torch
from torch import Tensor, nn
from torchmetrics import MeanMetric, SumMetric

from pu_lightning import ranks
from pu_lightning.heads import UNLABELED, Head
from pu_lightning.recipes.finetune.batches import Batch

_LOGITS_PER_ROW = 100  # With more classes, fewer rows are kept.


class HeldOutScores(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # With its check for NaN switched off, a MeanMetric drops its weights too.
        self.loss, self.label_accuracy, self.pile_share = (MeanMetric(nan_strategy="ignore") for _ in range(3))
        self.rows = SumMetric()
        self._kept: dict[str, list[list[Tensor]]] = {"labeled": [], "sampled": []}

    def update(self, head: Head, logits: Tensor, batch: Batch) -> None:
        in_pile = batch.labels == UNLABELED
        self.loss.update(head(logits, batch.labels), batch.weights)
        self.label_accuracy.update(logits.argmax(dim=1) == batch.labels, batch.weights * ~in_pile)
        self.pile_share.update(in_pile, batch.weights)
        self.rows.update(batch.weights.count_nonzero())
        if head.learns_mix_ups:
            counts = ~in_pile & (batch.weights > 0)
            self._kept["labeled"].append([head.clearest(logits)[counts].cpu(), batch.labels[counts].cpu()])
        if head.models_labeling and head.garbage:
            stride = head.num_classes // _LOGITS_PER_ROW + 1
            self._kept["sampled"].append([part[::stride].cpu() for part in (logits, batch.labels, batch.weights)])

    def take_rows(self, kind: Literal["labeled", "sampled"]) -> list[Tensor]:
        """The arguments of `Head.learn_mix_ups` or of `calibrate`, over all ranks, if the head has a use for them."""
        batches, self._kept[kind] = [batch for own in ranks.from_all(self._kept[kind]) for batch in own], []
        return [torch.cat(column) for column in zip(*batches, strict=True)]

    def take(self) -> list[float]:
        """The loss, the accuracy on labeled rows, the share of unlabeled ones and the number of rows, on all ranks."""
        metrics = (self.loss, self.label_accuracy, self.pile_share, self.rows)
        scores = [metric.compute().item() for metric in metrics]
        for metric in metrics:
            metric.reset()
        return scores
