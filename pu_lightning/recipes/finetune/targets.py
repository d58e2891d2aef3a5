"""Distillation: what a teacher believes about each training row, as the student's target."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from pu_lightning import ranks
from pu_lightning.data.loader import Loaded, Loader
from pu_lightning.data.parts import Arrays
from pu_lightning.model.classifier import Classifier

_KEPT_CLASSES = 8


class Targets:
    """A teacher's beliefs about unaugmented images: the likeliest classes, with the rest spread evenly."""

    @torch.no_grad()
    def __init__(self, teacher: Classifier, loader: Loader, rows: np.ndarray) -> None:
        self.num_classes = len(teacher.classes)
        shape = (len(loader.split.labels), min(_KEPT_CLASSES, self.num_classes))
        self.probabilities = torch.zeros(shape, device=teacher.device)
        self.classes = torch.zeros(shape, dtype=torch.int32, device=teacher.device)

        def beliefs(batches: Iterator[Loaded]) -> Arrays:
            tops = [teacher.head.beliefs(teacher.infer(images), labels).topk(shape[1]) for _, images, labels in batches]
            values, classes = (torch.cat(column).cpu().numpy() for column in zip(*tops, strict=True))
            return {"probabilities": values, "classes": classes.astype(np.int32)}

        for own_rows, part in loader.in_parts(rows, "Teaching", beliefs, teacher.fingerprint):
            self.probabilities[own_rows] = torch.from_numpy(part["probabilities"]).to(teacher.device)
            self.classes[own_rows] = torch.from_numpy(part["classes"]).to(teacher.device)
        ranks.add_up(self.probabilities)
        ranks.add_up(self.classes)

    def class_sizes(self) -> Tensor:
        totals = self.probabilities.new_zeros(self.num_classes, dtype=torch.float64)
        return totals.index_add_(0, self.classes.flatten(), self.probabilities.flatten().double())

    def of(self, rows: Tensor) -> Tensor:
        kept = self.probabilities[rows]
        rest = (1 - kept.sum(dim=1, keepdim=True)) / max(self.num_classes - kept.shape[1], 1)
        return rest.expand(-1, self.num_classes).scatter(1, self.classes[rows].long(), kept)
