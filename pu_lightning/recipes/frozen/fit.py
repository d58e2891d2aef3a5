"""Training with a frozen backbone: embed each image once, then cross-fit."""

import time
from dataclasses import replace

import numpy as np
import torch

from pu_lightning.data.cache import Cache
from pu_lightning.data.loader import Loaded, Loader
from pu_lightning.data.sampling import rows_with_loss
from pu_lightning.data.splits import TRAIN, Split
from pu_lightning.model.classifier import Classifier
from pu_lightning.recipes.defaults import choose_frozen_steps
from pu_lightning.recipes.evidence import Evidence, head_curves
from pu_lightning.recipes.frozen.crossfit import CrossFit
from pu_lightning.recipes.frozen.judges import embed_rows, judge_labels
from pu_lightning.recipes.frozen.views import Training
from pu_lightning.recipes.plan import Log, Plan, Trained


def frozen_counterpart(plan: Plan, train: Split) -> Plan:
    """The frozen fit that a fine-tuning plan has to beat."""
    consistency = 1.0 if plan.consistency == "if_closed" else plan.consistency
    return replace(plan, frozen=True, consistency=consistency, max_steps=choose_frozen_steps(train.num_labeled))


class FrozenFit:
    """Needs no checkpoint: the stored features are what takes time."""

    def __init__(self, plan: Plan, train: Split, cache: Cache) -> None:
        self.plan, self.split, self.cache = plan, train, cache
        head = plan.head(len(train.classes), bool(plan.garbage))
        head.start_from(torch.tensor(train.label_counts), train.num_unlabeled)
        self.classifier = Classifier.create(
            head, train.classes, plan.preprocessing, plan.backbone, plan.backbone_args, plan.pretrained, plan.precision
        )

    def train(self, log: Log) -> Trained:
        started = time.monotonic()
        loader = self.fit(log)
        speed = len(self.split.labels) / (time.monotonic() - started)
        evidence = self._out_of_fold_evidence(loader)
        judge_labels(evidence, self.classifier, loader, self.plan, self.cross_fit)
        evidence.merge(self.plan.device)
        return Trained(self.classifier, evidence, loader, self.plan.max_steps, speed, is_frozen=True)

    def fit(self, log: Log) -> Loader:
        """Completes `classifier`, and returns the loader of the features."""
        plan, classifier, labels = self.plan, self.classifier.to(self.plan.device), self.split.labels
        loader = self.cache.open(TRAIN, self.split, plan.preprocessing, plan.device, embedder=classifier)
        training = Training.of(plan, self.split)
        rows = rows_with_loss(loader.rows, labels, classifier.head, pile_has_targets=bool(training.consistency))
        self.cross_fit = cross_fit = CrossFit(classifier.head, rows, labels, plan.seed)
        cross_fit.fit(embed_rows(classifier, loader, cross_fit.sample.rows), training, log.log)
        cross_fit.install_in(classifier.network)
        classifier.garbage_is_empty = cross_fit.is_closed
        log.log(head_curves(classifier.head, classifier.known_classes), plan.max_steps)
        return loader

    def _out_of_fold_evidence(self, loader: Loader) -> Evidence:
        classifier, cross_fit = self.classifier, self.cross_fit
        evidence, head = Evidence(classifier, loader), classifier.head
        is_in_sample = np.isin(np.arange(len(self.split.labels)), cross_fit.sample.rows)

        def record(batch: Loaded) -> None:
            rows, images, labels = batch
            features = classifier.embed(images)
            logits = classifier.infer(features)
            evidence.record_predictions(rows, logits, head.posterior(logits, labels))

            by_fold = cross_fit.logits_by_fold(features)
            unseen = by_fold[cross_fit.folds[rows], torch.arange(len(rows))]
            evidence.record_counts(rows, head.posterior(unseen, labels))
            for view in (view for view in cross_fit.plausible_views if view is not cross_fit.view):
                evidence.record_counts(rows, cross_fit.posterior(features, rows, labels, view), "other verdict")
            for fold, fold_logits in enumerate(by_fold):
                evidence.record_counts(rows, head.posterior(fold_logits, labels), f"fold {fold}")

            chosen = is_in_sample[rows]
            evidence.record_held_out(rows[chosen], unseen[chosen], labels[chosen], head, cross_fit.sample)

        evidence.record_pass(loader, "Predicting", record, classifier.fingerprint)
        return evidence
