"""Refits the last layer of what either recipe trained. No recipe sees an answer about the pile: each is a fair test."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pu_lightning import ranks
from pu_lightning.data.loader import Loaded
from pu_lightning.data.sampling import subsample
from pu_lightning.heads import UNLABELED
from pu_lightning.recipes.correction.closed_pile import redraw_if_picked
from pu_lightning.recipes.correction.last_layer import Layers, Refit, refit_head
from pu_lightning.recipes.correction.picking import Border
from pu_lightning.recipes.correction.teacher import Teacher, projected
from pu_lightning.recipes.evidence import Evidence, Picking
from pu_lightning.recipes.frozen.ensemble import FOLDS
from pu_lightning.recipes.frozen.judges import embed_rows
from pu_lightning.recipes.frozen.pseudo_labels import MAX_CLASSES, Mixture
from pu_lightning.recipes.plan import Plan, Trained

# The graph costs the square of all rows, and the teacher the cube of those whose class is known.
_PILE_ROWS, _LABELED_ROWS, _NEGATIVE_ROWS, _CHOSEN_ROWS = 10_000, 1500, 1000, 3000
_FEWEST_IN_PILE = 100  # A smaller pile has no clusters to go by.


class _Corrected(NamedTuple):
    layers: Layers  # One for each fold of the audit. The model is their mean.
    head: dict[str, Tensor]
    has_garbage: bool  # By the answers.


def correct(trained: Trained, plan: Plan) -> None:
    """Changes the classifier and the evidence in place, if there is cause. Every rank must call this."""
    classifier, loader, evidence = trained.classifier, trained.loader, trained.evidence
    # A verdict of no garbage rules out picking, which would have passed for some.
    may_be_misled = classifier.head.models_labeling and not classifier.garbage_is_empty
    may_be_picked = may_be_misled and not plan.random_labels and evidence.in_pile.sum() >= _FEWEST_IN_PILE
    has_clusters = classifier.head.num_labels <= MAX_CLASSES
    if not (evidence.has_answers or (may_be_picked and has_clusters)):
        return
    places, weights = _sample(evidence, plan.seed)
    features = embed_rows(classifier, loader, evidence.rows[places])
    corrected = None
    if ranks.rank() == 0:  # Only it has all the evidence.
        torch.manual_seed(plan.seed)
        correction = _Correction(trained, places, weights, features)
        corrected = correction.find(may_be_picked) if has_clusters else correction.unchanged()
    if corrected := ranks.from_first(corrected):
        _apply(corrected, trained)


def _sample(evidence: Evidence, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Places in the evidence, with all of the audit among them, and how many rows each stands for."""
    answers, labels, rng = evidence.answers, evidence.labels, np.random.default_rng([seed, *b"correction"])
    is_audited, is_answered = answers["audit_weight"] > 0, (answers["class"] != UNLABELED) & (labels == UNLABELED)
    rest = np.flatnonzero(~is_audited & ~is_answered)
    kept, by_outcome = subsample(rest, labels, len(evidence.known_classes), (_LABELED_ROWS, _PILE_ROWS), seed)
    weights = is_audited.astype(np.float32)
    weights[kept] = by_outcome[labels[kept]]
    for is_kind, limit in [(answers["is_negative"], _NEGATIVE_ROWS), (is_answered & evidence.in_pile, _CHOSEN_ROWS)]:
        found = np.flatnonzero(is_kind & ~is_audited)
        weights[rng.permutation(found)[:limit]] = max(len(found) / limit, 1)
    return np.flatnonzero(weights), weights[weights > 0]


class _Correction:
    """On a sample of the rows. Probabilities here always have a last column of garbage."""

    def __init__(self, trained: Trained, places: np.ndarray, weights: np.ndarray, features: Tensor) -> None:
        self.classifier, self.evidence, self.places = trained.classifier, trained.evidence, places
        self.features, self.answers, self.head = features, self.evidence.answers[places], self.classifier.head
        self.labels, self.weights = self._tensor(self.evidence.labels[places]), self._tensor(weights)

    @cached_property
    def mixture(self) -> Mixture:
        return Mixture(projected(self.features), self.head.num_labels)

    def find(self, may_be_picked: bool) -> _Corrected | None:
        logits, evidence = self.classifier.infer(self.features), self.evidence
        start = F.pad(self.head.beliefs(logits, self.labels), (0, int(not self.head.garbage)))
        classes, regrown = self._known_classes(), None
        trusted_labels = classes.masked_fill(self.labels == UNLABELED, UNLABELED)
        if may_be_picked and (trusted_labels != UNLABELED).any():
            evidence.picking, regrown = self._look_for_picking(logits.argmax(dim=1), trusted_labels)
        if evidence.has_answers:
            return self._refit(self._taught(start if regrown is None else regrown, classes))
        if regrown is None:
            return None
        regrown[classes != UNLABELED] = F.one_hot(classes[classes != UNLABELED], start.shape[1]).float()
        return self._refit(regrown[None])

    def _look_for_picking(self, guesses: Tensor, labels: Tensor) -> tuple[Picking, Tensor | None]:
        """The signs, and new probabilities if those call for them."""
        if self.head.garbage:
            border = Border(self.mixture, guesses, labels)
            signs = border.examine()
            return signs, border.regrow() if signs.classes_regrown else None
        redrawn = redraw_if_picked(self.mixture, guesses, labels)
        if redrawn is None:
            return Picking(noticed=False, classes_regrown=False), None
        return Picking(noticed=True, classes_regrown=True), F.pad(redrawn, (0, 1))

    def unchanged(self) -> _Corrected:
        """An audit still corrects the counts."""
        linear = self.classifier.network.linear
        return self._scored_on_the_audit(Layers(linear.weight.detach()[None], linear.bias.detach()[None]))

    @property
    def _shows_garbage(self) -> bool:
        return bool((self.answers["class"] == self.head.num_labels).any())

    def _known_classes(self) -> Tensor:
        """Answers, and labels that are likelier right than wrong."""
        is_doubted = self.evidence.table["p_wrong"][self.places] > 0.5
        labels, answered = self.labels.masked_fill(self._tensor(is_doubted), UNLABELED), self.answers["class"]
        return torch.where(self._tensor(answered != UNLABELED), self._tensor(answered), labels)

    def _taught(self, start: Tensor, classes: Tensor) -> Tensor:
        """New probabilities for each fold, which has not seen that fold's answers."""
        known = (classes != UNLABELED).nonzero()[:, 0]
        if missed_garbage := self.classifier.garbage_is_empty and self._shows_garbage:
            start = F.pad(start[:, :-1] / 2, (0, 1), value=1 / 2)
        teacher = Teacher(self.mixture, start, known, classes[known], self.evidence.looks_picked or missed_garbage)
        folds = self._tensor(self._folds())[known]
        return torch.stack([teacher.teach(folds != fold, folds >= 0) for fold in range(max(int(folds.max()) + 1, 1))])

    def _folds(self) -> np.ndarray:
        """-1 outside the audit. Dealt by place alone, as dealing by answer would tell a fold what it lacks."""
        is_audited = (self.answers["audit_weight"] > 0) & (self.answers["class"] != UNLABELED)
        return np.where(is_audited, (is_audited.cumsum() - 1) % FOLDS, -1)

    def _refit(self, beliefs: Tensor) -> _Corrected:
        network, beliefs = self.classifier.network, F.normalize(beliefs[..., : self.head.num_classes], p=1, dim=2)
        inputs = network.last_inputs(self.features)
        layers = Refit(inputs, network.linear.weight.detach()).layers_for(beliefs, self.weights)
        refit_head(self.head, beliefs.mean(dim=0), self.labels, self.weights)
        if self.classifier.garbage_is_empty and not self._shows_garbage:
            layers = layers.without_garbage()
        return self._scored_on_the_audit(layers)

    def _scored_on_the_audit(self, layers: Layers) -> _Corrected:
        audited: np.ndarray = np.flatnonzero(self.answers["audit_weight"] > 0)
        inputs, folds = self.classifier.network.last_inputs(self.features[audited]), self._folds()[audited]
        unseen = layers.logits(inputs)[folds % len(layers.bias), torch.arange(len(audited))]
        self.evidence.audited = self.head.beliefs(unseen, self.labels[audited]).cpu().numpy()
        head = {name: value.cpu() for name, value in self.head.state_dict().items()}
        return _Corrected(Layers(layers.weight.cpu(), layers.bias.cpu()), head, self._shows_garbage)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(np.ascontiguousarray(values), device=self.features.device)


def _apply(corrected: _Corrected, trained: Trained) -> None:
    classifier, loader = trained.classifier, trained.loader
    network, layers = classifier.network, Layers(*(part.to(classifier.device) for part in corrected.layers))
    network.linear.load_state_dict({"weight": layers.weight.mean(dim=0), "bias": layers.bias.mean(dim=0)})
    network.head.load_state_dict(corrected.head)
    classifier.garbage_is_empty &= not corrected.has_garbage

    evidence = Evidence(classifier, loader)

    def record(batch: Loaded) -> None:
        rows, images, labels = batch
        logits = layers.logits(network.last_inputs(classifier.embed(images)))
        evidence.record_predictions(rows, logits.mean(dim=0), network.head.beliefs(logits.mean(dim=0), labels))
        # An audited row is scored by one fold, and so must the rows be that it stands for.
        evidence.record_counts(rows, network.head.beliefs(logits[rows % len(logits), torch.arange(len(rows))], labels))

    evidence.record_pass(loader, "Correcting", record, partial(classifier.fingerprint, *layers))
    evidence.merge(classifier.device)
    trained.evidence.take_corrections(evidence)
