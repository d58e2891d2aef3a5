import numpy as np
import pytest
import torch

from pu_lightning.heads import UNLABELED, ModifiedSoftmax
from pu_lightning.recipes.frozen.crossfit import CrossFit
from pu_lightning.recipes.frozen.views import Training, View, ViewFitter


def cross_fit_on_blobs(sizes, labels_each, steps=300, **options):
    """Two known classes, and garbage as the third."""
    torch.manual_seed(0)
    truth = np.repeat([0, 1, 2], sizes)
    features = torch.randn(len(truth), 24) + 2 * torch.randn(3, 24)[truth]
    labels = np.full_like(truth, UNLABELED)
    labels[:labels_each], labels[sizes[0] : sizes[0] + labels_each] = 0, 1
    head = ModifiedSoftmax(2, True)
    head.start_from(torch.tensor([labels_each] * 2), len(truth) - 2 * labels_each)
    cross_fit = CrossFit(head, np.arange(len(truth)), labels, seed=0, **options)
    cross_fit.fit(features[cross_fit.sample.rows], Training(steps, may_be_closed=True, consistency=1))
    logits = cross_fit.held_out_logits(features, np.arange(len(truth)))
    return cross_fit, cross_fit.fitted_head.posterior(logits, torch.tensor(labels)).sum(dim=0).tolist()


@pytest.mark.parametrize("sizes", [(900, 200, 500), (900, 200, 0)])
def test_counts_unequal_classes_and_finds_garbage_only_where_it_is(sizes):
    cross_fit, counts = cross_fit_on_blobs(sizes, labels_each=180)
    assert cross_fit.is_closed == (sizes[-1] == 0)
    assert counts[:2] == pytest.approx(sizes[:2], rel=0.1)
    assert counts == pytest.approx(sizes, abs=60)


def test_a_sample_of_a_large_pile_gives_the_same_label_frequencies():
    cross_fit, _ = cross_fit_on_blobs((3000, 1000, 2000), labels_each=200, limits=(600, 600))
    assert len(cross_fit.sample.rows) == 1000
    assert cross_fit.fitted_head.label_frequency().tolist() == pytest.approx([200 / 3000, 200 / 1000], rel=0.25)


@pytest.mark.parametrize("linear", [True, False])
def test_learns_that_many_labels_sit_on_garbage(linear):
    """A network that is not linear could as well pass the floor off as doubt about the class."""
    torch.manual_seed(0)
    truth = np.repeat([0, 1], 2000)
    features = torch.randn(4000, 4) + 2 * torch.tensor(truth)[:, None]
    labels = np.full_like(truth, UNLABELED)
    labels[:700], labels[-300:] = 0, 0
    head = ModifiedSoftmax(1, True)
    head.start_from(torch.tensor([1000]), 3000)
    cross_fit = CrossFit(head, np.arange(4000), labels, seed=0)
    cross_fit.fit(features, Training(300, consistency=not linear, linear=linear))
    floor = cross_fit.fitted_head.outcome_probabilities(torch.tensor([[-30.0, 0.0]]))[0, 0]
    assert floor.item() == pytest.approx(300 / 2000, abs=0.03)


@pytest.mark.parametrize(("garbage", "fitted_views"), [(500, [False]), (0, [False, True])])
def test_members_without_garbage_are_trained_only_if_it_is_in_doubt(monkeypatch, garbage, fitted_views):
    fit, fitted = ViewFitter.fit, []
    monkeypatch.setattr(ViewFitter, "fit", lambda self, closed, **_: fitted.append(closed) or fit(self, closed))
    cross_fit_on_blobs((500, 500, garbage), labels_each=150, steps=100)
    assert fitted == fitted_views


def fitter_of(labels):
    torch.manual_seed(0)
    folds, training = np.arange(len(labels)) % 5, Training(1, consistency=1)
    return ViewFitter(ModifiedSoftmax(2, True), torch.randn(len(labels), 8), labels, folds, np.ones(3), training, 0)


LABELS = np.repeat([0, 1, UNLABELED], [20, 20, 260])


def test_no_member_trains_on_the_rows_that_it_scores():
    fitter = fitter_of(LABELS)
    ensemble = fitter.fit(closed=False).ensemble
    unseen = ensemble.unseen_logits(fitter.points, fitter.folds)
    for fold in range(5):
        drawn = np.concatenate([fitter.sampler_without(fold).at(step)[0] for step in range(5)])
        assert set(drawn) == set(np.flatnonzero(fitter.folds != fold))
        torch.testing.assert_close(unseen[:, fold::5], ensemble(fitter.points)[:, fold, fold::5])


def test_no_pseudo_label_comes_from_the_labels_of_its_own_fold():
    swapped = np.where((np.arange(300) % 5 == 0) & (LABELS != UNLABELED), 1 - LABELS, LABELS)
    guessed = [fitter_of(labels).pseudo_labels(with_garbage=True).probabilities for labels in (LABELS, swapped)]
    assert [torch.equal(*pair) for pair in zip(*guessed, strict=True)] == [True, False, False, False, False]


SHARED, SCATTERED = torch.eye(5)[0].expand(5, 5), torch.eye(5)  # A fifth of the pile is garbage to each fold.


@pytest.mark.parametrize(
    ("evidence", "by_fold", "is_closed", "plausible"),
    [
        (9, SCATTERED, False, 1),
        (4, SCATTERED, True, 2),
        (-4, SHARED, False, 2),
        (4, SHARED / 4, True, 2),
        (-9, SHARED, True, 2),
    ],
)
def test_the_folds_decide_on_garbage_where_the_likelihood_cannot(monkeypatch, evidence, by_fold, is_closed, plausible):
    monkeypatch.setattr(ViewFitter, "fit", lambda _, closed, **__: View(None, None, evidence * closed))
    monkeypatch.setattr(ViewFitter, "loss_without_garbage", lambda *_: evidence)
    monkeypatch.setattr(ViewFitter, "garbage_by_fold", lambda *_: by_fold)
    cross_fit = CrossFit(ModifiedSoftmax(2, True), np.arange(300), LABELS, seed=0)
    cross_fit.fit(torch.randn(300, 8), Training(1, may_be_closed=True))
    assert (cross_fit.is_closed, len(cross_fit.plausible_views)) == (is_closed, plausible)


@pytest.mark.parametrize("garbage", [300, 0])
def test_five_labels_a_class_tell_whether_there_is_garbage(garbage):
    cross_fit, _ = cross_fit_on_blobs((300, 300, garbage), labels_each=5, steps=100)
    assert cross_fit.is_closed == (not garbage)
