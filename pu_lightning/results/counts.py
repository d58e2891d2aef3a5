"""How often each class was labeled, how many of it hide in the pile, and how far to trust that."""

from typing import Any, NamedTuple

import numpy as np

from pu_lightning.heads import UNLABELED
from pu_lightning.recipes.evidence import Evidence
from pu_lightning.results.audit import Z_90, Audit, Audited

# The weights of the errors in an interval that rests on random labels. benchmarks/quality.py measures what they cover.
_SAMPLING, _AMBIGUITY, _MIX_UPS = 0.8, 0.35, 0.4
# A backbone that has been trained is calibrated on few held-out labels, and errs the same way for most classes.
_TUNED, _LEAST_TUNED, _ALIKE = 1.4, 0.04, 0.6
_UNLIKE_ITS_LABELS = 0.3  # Of the part of a class that may be hidden. Some of that looks like another class.
_CONTRADICTION = 4  # The mean squared gap, in deviations, at which an audit refutes the counts from the labels.


class _Counts(NamedTuple):
    """For each class, among the images of the pile that have no answer."""

    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray


def count(evidence: Evidence, audit: Audit, random_labels: bool) -> dict[str, Any]:
    """From sums of p(y | x, s), which are far closer to the truth than the head's own label frequencies."""
    if not (evidence.has_counts or audit.is_large_enough):
        return {"label_frequency": None, "unlabeled_counts": None, "intervals_rest_on": None}
    if audit.is_large_enough:
        counts, basis = _with_audit(evidence, audit.counts(), random_labels)
    elif random_labels:
        counts, basis = _if_labels_are_random(evidence), "random labels"
    else:
        counts, basis = _however_labels_were_picked(evidence), "nothing"

    answers, known = evidence.answers["class"][evidence.in_pile], len(evidence.known_classes)
    answered = np.bincount(answers[answers != UNLABELED], minlength=len(evidence.classes))
    bounds = [np.minimum(counts.low, counts.estimate), np.maximum(counts.high, counts.estimate)]
    pile, low, high = np.clip([counts.estimate, *bounds], 0, (answers == UNLABELED).sum()) + answered
    labeled = evidence.totals().labeled[:known]
    frequency = labeled / np.maximum(labeled + pile[:known], 1e-9)
    estimates = zip(evidence.classes, *np.round([pile, low, high], 1).tolist(), strict=True)
    return {
        "label_frequency": dict(zip(evidence.known_classes, frequency.tolist(), strict=True)),
        "unlabeled_counts": {name: {"estimate": n, "low": low, "high": high} for name, n, low, high in estimates},
        "intervals_rest_on": basis,
    }


def _deviations(evidence: Evidence) -> np.ndarray:
    """Of the counts from the labels alone, if those are random."""
    (labeled, pile, ambiguous), known = evidence.totals("uncorrected"), slice(len(evidence.known_classes))
    size = np.maximum(labeled + pile, 1e-9)[known]
    unlabeled, wrong = 1 - labeled[known] / size, evidence.table["p_wrong"].sum() / labeled.sum()
    # A class's size is its labels over its label frequency, which that many labels fix only so well.
    sampling = _SAMPLING * size * np.sqrt(unlabeled / np.maximum(labeled[known], 1))
    tuning = evidence.is_tuned * pile[known] * np.maximum(_TUNED / np.sqrt(labeled[known] + 1), _LEAST_TUNED)
    of_known = np.linalg.norm([sampling, tuning, _MIX_UPS * wrong * pile[known]], axis=0)
    of_garbage = max(np.linalg.norm(of_known), _ALIKE * tuning.sum())  # It is what the others leave.
    return np.hypot(np.append(of_known, of_garbage)[: len(pile)], _AMBIGUITY * ambiguous)


def _if_labels_are_random(evidence: Evidence) -> _Counts:
    # The verdict on garbage may be wrong, and a backbone may learn its labels by heart. So an interval also
    # reaches around the count under the other verdict, and around those from before the backbone was trained.
    own = [evidence.totals(opinion).pile for opinion in ("best", "uncorrected", "other verdict")]
    opinions = np.array([*own, *evidence.frozen_piles])
    margins = Z_90 * _deviations(evidence)
    return _Counts(opinions[0], opinions.min(axis=0) - margins, opinions.max(axis=0) + margins)


def _however_labels_were_picked(evidence: Evidence) -> _Counts:
    """Picking can only hide a class among the garbage. At worst, all garbage is of the class that it is most like."""
    estimate, low, high = _if_labels_are_random(evidence)
    closed = evidence.totals("if_closed").pile
    hidden = np.maximum(closed - evidence.totals("uncorrected").pile, 0)
    high = np.maximum(high, closed + Z_90 * np.hypot(_deviations(evidence), _UNLIKE_ITS_LABELS * hidden))
    low[len(evidence.known_classes) :] = 0
    return _Counts(estimate, low, high)


def _with_audit(evidence: Evidence, audited: Audited, random_labels: bool) -> tuple[_Counts, str]:
    """The interval is the audit's own. The estimate leans on the model, as far as the audit bears that out."""
    model, first = evidence.totals().pile, evidence.totals("uncorrected").pile
    variances = _deviations(evidence) ** 2 + 1e-9
    gaps = (audited.counts - first) ** 2 / (audited.variances + variances)
    labels_hold = evidence.has_counts and not evidence.looks_picked and gaps.mean() < _CONTRADICTION
    estimate = model
    if labels_hold:
        estimate = first + (model - first) * variances / (variances + audited.variances)
    estimate = estimate.clip(np.maximum(audited.low, 0), np.maximum(audited.high, 0))
    counts = _Counts(estimate * model.sum() / max(estimate.sum(), 1e-9), audited.low, audited.high)
    vouched = _if_labels_are_random(evidence)
    if random_labels and labels_hold and (vouched.high - vouched.low).sum() < (counts.high - counts.low).sum():
        return _Counts(counts.estimate, vouched.low, vouched.high), "random labels"
    return counts, "audit"


def spread_over_folds(evidence: Evidence) -> np.ndarray:
    """How far the folds disagree about the size of each known class, as a share of it. Without folds, not at all."""
    sizes = np.array([fold.labeled + fold.pile for fold in evidence.totals_by_fold()])
    known = len(evidence.known_classes)
    return (sizes.std(axis=0, ddof=1) / np.maximum(sizes.mean(axis=0), 1))[:known] if len(sizes) else np.zeros(known)
