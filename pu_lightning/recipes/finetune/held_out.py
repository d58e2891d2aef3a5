"""The scores of a pass over held-out rows."""

import torch
from torch import Tensor, nn
from torchmetrics import MeanMetric

from pu_lightning import ranks
from pu_lightning.heads import UNLABELED, Head
from pu_lightning.recipes.finetune.batches import Batch


class HeldOutScores(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # With its check for NaN switched off, a MeanMetric drops its weights too.
        self.loss, self.label_accuracy, self.pile_share = (MeanMetric(nan_strategy="ignore") for _ in range(3))
        self._labeled: list[tuple[Tensor, Tensor]] = []

    def update(self, head: Head, logits: Tensor, batch: Batch) -> None:
        in_pile = batch.labels == UNLABELED
        self.loss.update(head(logits, batch.labels), batch.weights)
        self.label_accuracy.update(logits.argmax(dim=1) == batch.labels, batch.weights * ~in_pile)
        self.pile_share.update(in_pile, batch.weights)
        if head.learns_mix_ups:
            counts = ~in_pile & (batch.weights > 0)
            self._labeled.append((head.clearest(logits)[counts].cpu(), batch.labels[counts].cpu()))

    def take_labeled(self) -> list[Tensor]:
        """The arguments of `Head.learn_mix_ups`, over all ranks. There are none for a head that learns no mix-ups."""
        batches, self._labeled = [batch for own in ranks.from_all(self._labeled) for batch in own], []
        return [torch.cat(column) for column in zip(*batches, strict=True)]

    def take(self) -> tuple[float, float, float]:
        """The loss, the accuracy on labeled rows and the share of unlabeled ones, over all ranks."""
        metrics = (self.loss, self.label_accuracy, self.pile_share)
        loss, label_accuracy, pile_share = (metric.compute().item() for metric in metrics)
        for metric in metrics:
            metric.reset()
        return loss, label_accuracy, pile_share
