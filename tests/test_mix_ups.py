import numpy as np
import pytest
import torch

from pu_lightning.heads import UNLABELED, ModifiedSoftmax
from pu_lightning.mix_ups import find_labels_on_garbage, find_mix_ups


def judged(num_labels, rows, separation, relabel, seed):
    """A classifier's guesses and margins, with labels that `relabel` makes from the true classes."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(num_labels, size=rows)
    logits = rng.normal(size=(rows, num_labels)) + separation * np.eye(num_labels)[truth]
    second, first = np.sort(logits, axis=1)[:, -2:].T
    return logits.argmax(axis=1), first - second, relabel(truth, rng)


def zero_for_one(truth, rng):
    return np.where((truth == 1) & (rng.random(len(truth)) < 0.3), 0, truth)


def careless(truth, rng):
    return np.where(rng.random(len(truth)) < 0.3, (truth + rng.integers(1, 8, len(truth))) % 8, truth)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("num_labels", [2, 3, 8])
def test_finds_who_is_taken_for_whom(num_labels, seed):
    found = find_mix_ups(*judged(num_labels, 6000, 5, zero_for_one, seed), shape=(num_labels, num_labels - 1))
    assert found.classes[0, 0] == 1
    assert found.odds[0, 0] == pytest.approx(0.3 / 0.7, rel=0.2)
    assert found.odds.sum() - found.odds[0, 0] < 0.02


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("rows", "separation", "relabel"),
    [(6000, 2.2, lambda truth, _: truth), (24, 1.5, lambda truth, _: truth), (6000, 5, careless)],
    ids=["a weak classifier", "a few labels", "careless labels"],
)
def test_invents_none(rows, separation, relabel, seed):
    assert not find_mix_ups(*judged(8, rows, separation, relabel, seed), shape=(8, 7)).odds.any()


@pytest.mark.parametrize("seed", range(5))
def test_labels_near_a_coin_toss_do_not_resize_their_classes(seed):
    def swap_many(truth, rng):
        return np.where(rng.random(len(truth)) < 0.4, 1 - truth, truth)

    guesses, margins, labels = judged(2, 1500, 1.5, swap_many, seed)
    odds = find_mix_ups(guesses, margins, labels, shape=(2, 1)).odds[:, 0]
    table = np.array([[1, odds[1]], [odds[0], 1]]) / (1 + odds[::-1, None])
    assert np.linalg.solve(table.T, np.bincount(labels)) == pytest.approx([750, 750], rel=0.1)
    assert 0.5 < odds.min() <= odds.max() <= 0.7 + 1e-6


def pile_with_garbage(rate_on_garbage, seed):
    """The margins of a classifier that errs, and two labels, which a fifth of the known images have."""
    rng = np.random.default_rng(seed)
    is_garbage = rng.random(20_000) < 0.5
    is_labeled = rng.random(20_000) < np.where(is_garbage, rate_on_garbage, 0.2)
    return rng.normal(np.where(is_garbage, 1.5, -1.5)), np.where(is_labeled, rng.random(20_000) < 0.25, UNLABELED)


@pytest.mark.parametrize("seed", range(5))
def test_finds_labels_on_garbage_only_where_they_are(seed):
    assert find_labels_on_garbage(*pile_with_garbage(0, seed), np.ones(3)) is None
    margins, labels = pile_with_garbage(0.08, seed)
    kept = (labels != UNLABELED) | (np.arange(len(labels)) % 4 == 0)
    odds = find_labels_on_garbage(margins[kept], labels[kept], np.array([1, 1, 4]))
    assert odds == pytest.approx(np.array([0.06, 0.02]) / 0.92, rel=0.25)


def test_the_head_stays_small_with_21000_classes():
    head, guesses = ModifiedSoftmax(21_000, True), torch.arange(168_000) % 21_000
    labels = torch.where(torch.arange(168_000) // 21_000 % 4 == 1, guesses ^ 1, guesses)
    margins = torch.rand(168_000, generator=torch.Generator().manual_seed(0))
    head.learn_mix_ups(torch.stack([guesses.float(), margins], dim=1), labels)
    assert (head.look_alikes[:, 0] == torch.arange(21_000) ^ 1).float().mean() > 0.95
    assert sum(tensor.numel() for tensor in head.state_dict().values()) <= 21 * 21_000
    assert head(torch.zeros(2, 21_001), torch.tensor([5, UNLABELED])).isfinite().all()


def test_weights_from_before_there_were_mix_ups_load_as_having_none():
    head = ModifiedSoftmax(3, True)
    head.mix_up_odds.fill_(0.5)
    head.load_state_dict({name: torch.zeros(3) for name in ("log_b2", "log_a", "slow_log_g")})
    assert not head.has_mix_ups
