"""An audit's intervals, with a model that is as wrong as we care to make it."""

from types import SimpleNamespace

import numpy as np
import pytest

from pu_lightning.data.answers import _Line, _weigh_audits
from pu_lightning.data.splits import ANSWER
from pu_lightning.recipes.evidence import Totals
from pu_lightning.results.audit import Audit
from pu_lightning.results.review.questions import draw_audit


def world(pile, missed, rng):
    """Classes of 1%, 10% and 30%. The model is calibrated, but for a `missed` share that it is sure is garbage."""
    guesses = rng.choice(4, pile, p=[0.01, 0.1, 0.3, 0.59])
    doubt = rng.beta(0.3, 3, (pile, 1))
    probabilities = (1 - doubt) * np.eye(4)[guesses] + doubt * np.array([0.01, 0.1, 0.3, 0.59])
    truth = (rng.random((pile, 1)) > probabilities.cumsum(axis=1)).sum(axis=1).clip(max=3)
    probabilities[rng.random(pile) < missed] = [0, 0, 0, 1]
    return truth, probabilities


def audit_of(truth, probabilities, size, name, skips=lambda row: False):
    """Also the true counts among the images that it leaves without an answer."""
    rows, answers = np.arange(len(truth)), np.zeros(len(truth), ANSWER)
    questions = draw_audit(rows, rows, probabilities.argmax(axis=1), probabilities.max(axis=1), size, len(rows), name)
    answered = [each.row for each in questions if not skips(each.row)]
    answers["class"] = np.where(np.isin(rows, answered), truth, -1)
    _weigh_audits([_Line("", each.row, 0, each.ticket.draw) for each in questions], answers, rows >= 0)
    left = probabilities[answers["class"] < 0]
    totals = Totals(np.zeros(4), left.sum(axis=0), (left * (1 - left)).sum(axis=0))
    audited = probabilities[answers["audit_weight"] > 0]
    evidence = SimpleNamespace(answers=answers, in_pile=rows >= 0, audited=audited, totals=lambda: totals)
    return Audit(evidence), np.bincount(truth[answers["class"] < 0], minlength=4)


@pytest.mark.parametrize(
    ("pile", "size", "missed"), [(5000, 100, 0), (5000, 100, 0.15), (5000, 400, 0.5), (300, 200, 0.3)]
)
def test_counts_are_unbiased_and_their_intervals_cover(pile, size, missed):
    truth, probabilities = world(pile, missed, np.random.default_rng(0))
    errors, covered, accuracy_covered = [], [], []
    for repeat in range(300):
        audit, true_counts = audit_of(truth, probabilities, size, str(repeat))
        counts, accuracy = audit.counts(), audit.describe()["accuracy"]
        errors.append(counts.counts - true_counts)
        covered.append((counts.low <= true_counts) & (true_counts <= counts.high))
        accuracy_covered.append(accuracy["low"] <= (probabilities.argmax(axis=1) == truth).mean() <= accuracy["high"])
    assert (np.abs(np.mean(errors, axis=0)) < 0.25 * np.std(errors, axis=0)).all()
    assert np.mean(covered, axis=0).min() >= 0.85
    assert 0.87 <= np.mean(covered) < 0.99
    assert np.mean(accuracy_covered) >= 0.87


def test_skipping_the_images_that_the_model_gets_wrong_does_not_flatter_it():
    truth, probabilities = world(5000, 0, np.random.default_rng(0))
    is_right = probabilities.argmax(axis=1) == truth
    audit, _ = audit_of(truth, probabilities, 1000, "", skips=lambda row: not is_right[row])
    described = audit.describe()
    assert described["skipped"] > 20
    assert described["accuracy"]["low"] < is_right.mean()
    whole = audit_of(truth, probabilities, 1000, "")[0].counts()
    assert (audit.counts().high - audit.counts().low).sum() > (whole.high - whole.low).sum()
