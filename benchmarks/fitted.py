"""A problem with its answers, and a classifier trained on it, both from `fit`'s arguments."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pu_lightning.data.splits import TEST, TRAIN
from pu_lightning.data.truth import without_copies
from pu_lightning.heads import UNLABELED
from pu_lightning.model.classifier import Classifier
from pu_lightning.recipes.frozen.fit import FrozenFit
from pu_lightning.recipes.plan import NoLog, Plan
from pu_lightning.run.building import build_recipe, quiet_libraries
from pu_lightning.run.config import Config
from pu_lightning.run.directory import RunDirectory
from pu_lightning.run.facts import Facts, Hardware
from pu_lightning.run.resolution import resolve


class Problem:
    """A label column other than `label` holds people's labels, of which `label` is then the truth."""

    def __init__(self, args: list[str]) -> None:
        self.settings = Config.parse([*args, "--trainer.enable_progress_bar=false"]).settings
        self.cache = self.settings.open_cache()
        train, truth, _ = self.settings.read_data(self.cache)
        self.train, truth = without_copies(train, truth, self.cache)
        self.truth, self.test = truth.training_classes, truth.splits[TEST]
        if self.truth is None:
            right = Problem([*args, "--data.label_column=label", "--data.simulate={}"])
            self.truth, self.test = right.truth, right.test

    @property
    def has_garbage(self) -> bool:
        return bool((self.truth == len(self.train.classes)).any())

    def plan(self) -> Plan:
        return resolve(
            self.settings, Facts.of(self.train, self.settings), Hardware.detect(self.settings.trainer.accelerator)
        )

    def embedder(self) -> Classifier:
        """For a frozen plan."""
        recipe = FrozenFit(self.plan(), self.train, self.cache)
        return recipe.classifier.to(recipe.plan.device)

    def features(self, classifier: Classifier, split: str, rows: np.ndarray | None = None) -> Tensor:
        images = self.train if split == TRAIN else self.test
        embedder = classifier if classifier.network.neck or self.settings.model.frozen in (True, "linear") else None
        loader = self.cache.open(split, images, classifier.preprocessing, classifier.device, embedder)
        batches = loader.in_order(loader.rows if rows is None else rows)
        return torch.cat([classifier.embed(batch.images) for batch in batches])


class Fitted(Problem):
    @quiet_libraries()
    def __init__(self, args: list[str], directory: Path) -> None:
        super().__init__(args)
        plan, run = self.plan(), RunDirectory(directory)
        recipe, self.labels = build_recipe(plan, self.train, self.cache, run), self.train.labels
        if plan.frozen:
            recipe.fit(NoLog())
            self.classifier, self.cross_fit = recipe.classifier, recipe.cross_fit
            self.held_out_rows = recipe.cross_fit.sample.rows
        else:
            self.classifier, self.cross_fit = recipe.train(NoLog()).classifier, None
            self.held_out_rows = recipe.data.held_out.rows
            run.checkpoint.unlink(missing_ok=True)

    def probabilities(self, split: str, rows: np.ndarray | None = None) -> np.ndarray:
        return self.classifier.infer(self.features(self.classifier, split, rows)).softmax(dim=1).cpu().numpy()

    def doubts(self) -> np.ndarray:
        """The out-of-fold p_wrong of each row, where all are labeled."""
        logits = self.cross_fit.held_out_logits(self.features(self.classifier, TRAIN), np.arange(len(self.labels)))
        head, labels = self.classifier.head, torch.tensor(self.labels, device=logits.device)
        if not head.has_floor:
            return (logits.argmax(dim=1) != labels).float().cpu().numpy()
        return 1 - head.doubts(logits, labels).gather(1, labels[:, None])[:, 0].cpu().numpy()

    def of_pile(self) -> np.ndarray:
        return self.probabilities(TRAIN, np.flatnonzero(self.labels == UNLABELED))

    def elkan_noto_frequencies(self) -> np.ndarray:
        """Each label's mean probability over that label's held-out rows."""
        rows = self.held_out_rows[self.labels[self.held_out_rows] != UNLABELED]
        if self.cross_fit:
            features = self.features(self.classifier, TRAIN, rows)
            held_out = self.cross_fit.held_out_logits(features, rows).softmax(dim=1).cpu().numpy()
        else:
            held_out = self.probabilities(TRAIN, rows)
        return np.array([held_out[self.labels[rows] == k, k].mean() for k in range(len(self.train.classes))])
