import numpy as np
import pytest

from pu_lightning.data.sampling import MAX_HELD_OUT, Sampler, Stream, hold_out
from pu_lightning.data.splits import count_outcomes
from pu_lightning.heads import UNLABELED


def random_labels(seed):
    rng = np.random.default_rng(seed)
    counts = [*rng.integers(1, 60, 4), rng.choice([0, 1, 30, 900])]
    return rng.permutation(np.repeat([0, 1, 2, 3, UNLABELED], counts))


@pytest.mark.parametrize("seed", range(20))
def test_hold_out_partitions_the_rows_and_weights_them_back(seed):
    labels = random_labels(seed)
    totals = count_outcomes(labels, 4)
    fitted, held = hold_out(np.arange(len(labels)), labels, 4, seed)
    assert sorted([*fitted.rows, *held.rows]) == list(range(len(labels)))
    assert count_outcomes(labels[fitted.rows], 4) * fitted.weights == pytest.approx(totals)
    assert count_outcomes(labels[held.rows], 4) * held.weights == pytest.approx(totals * (totals > 1))


def test_a_huge_pile_keeps_checks_cheap_and_its_held_out_labels():
    labels = np.repeat([0, UNLABELED], [500, 1_000_000])
    _, held = hold_out(np.arange(len(labels)), labels, 1, 0)
    assert count_outcomes(labels[held.rows], 1).tolist() == [50, MAX_HELD_OUT]


@pytest.mark.parametrize("per_step", [1, 4, 7, 30])
def test_a_stream_visits_every_row_once_per_pass(per_step):
    stream = Stream(np.arange(7), per_step, [0])
    passes = np.concatenate([stream.at(step) for step in range(21)]).reshape(-1, 7)
    assert (np.sort(passes) == np.arange(7)).all()
    assert len({tuple(order) for order in passes}) > 1


@pytest.mark.parametrize("seed", range(10))
def test_weighted_batches_have_the_datas_own_mix(seed):
    labels = random_labels(seed)
    sampler = Sampler.favouring_labels(hold_out(np.arange(len(labels)), labels, 4, seed)[0], labels, 48, seed)
    rows, weights = map(np.concatenate, zip(*map(sampler.at, range(400)), strict=True))
    assert len(rows) == 400 * 48
    assert (labels[rows] != UNLABELED).mean() >= 1 / 3
    mix = np.bincount(labels[rows] % 5, weights, minlength=5) / 400
    assert mix == pytest.approx(count_outcomes(labels, 4) / (labels != UNLABELED).sum(), rel=0.02)
