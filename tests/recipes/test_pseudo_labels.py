import pytest
import torch

from pu_lightning.heads import UNLABELED
from pu_lightning.recipes.frozen.borders import claim_clusters, disown_bare_parts
from pu_lightning.recipes.frozen.neighbours import Graph
from pu_lightning.recipes.frozen.pseudo_labels import Mixture


def blobs(sizes, labels_each, seed, known=None):
    torch.manual_seed(seed)
    truth = torch.repeat_interleave(torch.tensor(sizes))
    points = torch.randn(len(truth), 32) + 0.8 * torch.randn(len(sizes), 32)[truth]
    is_labeled = torch.arange(len(truth)) - torch.searchsorted(truth, truth) < labels_each
    known = known or len(sizes)
    return points, truth.clamp(max=known), truth.masked_fill(~is_labeled | (truth >= known), UNLABELED)


@pytest.mark.parametrize("seed", range(3))
def test_spreading_is_the_walk_on_a_symmetric_graph(seed):
    graph = Graph(blobs([40, 40], 1, seed)[0])
    step = graph.spread(torch.eye(80), reach=1, steps=1)
    torch.testing.assert_close(step, step.T)
    assert torch.linalg.eigvalsh(step).max().item() == pytest.approx(1, abs=1e-4)
    limit = 0.5 * torch.linalg.inv(torch.eye(80) - 0.5 * step)
    torch.testing.assert_close(graph.spread(torch.eye(80), reach=0.5, steps=30), limit)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sizes", [[200] * 6, [900, 300, 150, 60, 60, 30]], ids=["equal", "long tail"])
def test_two_labels_a_class_find_its_size(sizes, seed):
    points, truth, labels = blobs(sizes, 2, seed)
    guesses = Mixture(points, 6).guess(labels, False)
    assert (guesses.argmax(dim=1) == truth).float().mean() > 0.93


@pytest.mark.parametrize("seed", range(3))
def test_discriminants_find_a_faint_direction_that_parts_the_clusters(seed):
    torch.manual_seed(seed)
    points, is_second = 3 * torch.randn(600, 16), torch.arange(600) >= 300
    points[:, 0] = 0.3 * torch.randn(600) + 2 * is_second - 1
    points = points @ torch.linalg.qr(torch.randn(16, 16)).Q
    best = Mixture(points, 2).discriminants(torch.stack([~is_second, is_second], dim=1).float())[:, -1]
    assert abs(((best > 0) == is_second).float().mean() - 0.5) > 0.48


@pytest.mark.parametrize("seed", range(3))
def test_clusters_without_labels_are_garbage(seed):
    points, truth, labels = blobs([60] * 40, 5, seed, known=30)
    guesses = Mixture(points, 30).guess(labels, True)
    torch.testing.assert_close(guesses.sum(dim=1), torch.ones(len(points)))
    assert (guesses.argmax(dim=1) == truth).float().mean() > 0.88  # With no garbage found, 0.75 is the most.


@pytest.mark.parametrize("seed", range(3))
def test_a_twin_without_labels_is_garbage_and_one_with_labels_is_not(seed):
    """The twins differ less than the images within each do, as with the same faces at two zooms."""
    torch.manual_seed(seed)
    points, is_twin = 2 * torch.randn(600, 16), torch.arange(600) >= 300
    points[:, 0] = 0.4 * torch.randn(600) + 3 * is_twin
    guesses, given = torch.tensor([1.0, 0]).repeat(600, 1), torch.zeros(600, 1)
    given[:48] = 1
    assert (disown_bare_parts(points, guesses, given).argmax(dim=1) == is_twin).float().mean() > 0.95
    assert disown_bare_parts(points, guesses, given.roll(276, dims=0))[:, 1].mean() < 0.02


def test_labels_at_random_seldom_lose_a_part_of_their_class():
    torch.manual_seed(0)
    guesses, given = torch.tensor([1.0, 0]).repeat(200, 1), (torch.arange(200) < 15).float()[:, None]
    lost = [disown_bare_parts(torch.randn(200, 32), guesses, given)[:, 1].mean() for _ in range(200)]
    assert (torch.stack(lost) > 0.25).float().mean() < 0.05


def test_a_cluster_with_its_share_of_the_labels_joins_their_class():
    points, truth, _ = blobs([200, 200, 200], 0, seed=0)
    given = ((truth < 2) & (torch.arange(600) % 10 == 0)).float()[:, None]
    guesses = claim_clusters(Graph(points), torch.eye(3)[truth.masked_fill(given[:, 0] > 0, 0)], given)
    assert guesses[truth == 1, 0].min() > 0.85
    assert guesses[truth == 2, 0].max() < 0.05


@pytest.mark.parametrize("points", [torch.zeros(30, 4), torch.eye(3), torch.ones(50, 1)], ids=["same", "three", "flat"])
def test_degenerate_points_and_a_class_without_labels_give_probabilities(points):
    labels = torch.full((len(points),), UNLABELED)
    labels[0] = 0
    for with_garbage in (True, False):
        guesses = Mixture(points, 2).guess(labels, with_garbage)
        torch.testing.assert_close(guesses.sum(dim=1), torch.ones(len(points)))
