import numpy as np
import pytest
import torch

from pu_lightning.heads import UNLABELED, ModifiedSoftmax
from pu_lightning.recipes.frozen.crossfit import CrossFit, Training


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
    return cross_fit, cross_fit.blend.head.posterior(logits, torch.tensor(labels)).sum(dim=0).tolist()


@pytest.mark.parametrize("sizes", [(900, 200, 500), (900, 200, 0)])
def test_counts_unequal_classes_and_finds_garbage_only_where_it_is(sizes):
    cross_fit, counts = cross_fit_on_blobs(sizes, labels_each=180)
    assert cross_fit.is_closed == (sizes[-1] == 0)
    assert counts[:2] == pytest.approx(sizes[:2], rel=0.1)
    assert counts == pytest.approx(sizes, abs=60)


def test_a_sample_of_a_large_pile_gives_the_same_label_frequencies():
    cross_fit, _ = cross_fit_on_blobs((3000, 1000, 2000), labels_each=200, limits=(600, 600))
    assert len(cross_fit.sample.rows) == 1000
    assert cross_fit.blend.head.label_frequency().tolist() == pytest.approx([200 / 3000, 200 / 1000], rel=0.25)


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
    floor = cross_fit.blend.head.outcome_probabilities(torch.tensor([[-30.0, 0.0]]))[0, 0]
    assert floor.item() == pytest.approx(300 / 2000, abs=0.03)


def test_no_member_trains_on_the_rows_that_it_scores():
    cross_fit, _ = cross_fit_on_blobs((50, 50, 50), labels_each=10, steps=1)
    for fold in range(5):
        sampler = cross_fit._sampler_without(fold)
        drawn = np.concatenate([sampler.at(step)[0] for step in range(5)])
        assert set(drawn) == set(np.flatnonzero(cross_fit.folds != fold))


def test_no_pseudo_label_comes_from_the_labels_of_its_own_fold():
    cross_fit, _ = cross_fit_on_blobs((100, 100, 100), labels_each=20, steps=1)
    points, outcomes = torch.randn(300, 8), torch.tensor(cross_fit.labels)
    swapped = torch.where((torch.tensor(cross_fit.folds) == 0) & (outcomes != UNLABELED), 1 - outcomes, outcomes)
    guessed = []
    for labels in (outcomes, swapped):
        torch.manual_seed(0)
        guessed.append(cross_fit._pseudo_labels(points, labels)[0].probabilities)
    assert [torch.equal(*pair) for pair in zip(*guessed, strict=True)] == [True, False, False, False, False]
