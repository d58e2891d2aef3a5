import numpy as np
import pytest

from pu_lightning.data.images import ArrayImages
from pu_lightning.data.simulation import Simulation
from pu_lightning.data.splits import Split
from pu_lightning.errors import UserError
from pu_lightning.heads import UNLABELED

FEATURES = np.eye(4)[np.arange(4000) % 4] + np.random.default_rng(0).normal(0, 0.4, (4000, 4))
SPLIT = Split(ArrayImages(np.zeros((4000, 1, 1), np.uint8)), np.arange(4000) % 4, ["0", "1", "2", "3"])
GROUPS = {"low": [0, 1], "two": ["2"]}


def simulate(seed=0, **options):
    splits, truth = Simulation(**options).apply({"train": SPLIT, "test": SPLIT}, seed, look_at=lambda _: FEATURES)
    return splits["train"].labels, truth, splits["test"].labels


def test_groups_and_hides_in_training_only():
    labels, truth, test = simulate(classes=GROUPS, label_frequency={"low": 0.1, "two": 0.5})
    assert truth[:4].tolist() == test[:4].tolist() == [0, 0, 1, 2]
    assert np.bincount(labels[labels != UNLABELED]).tolist() == [200, 500]
    assert ((labels == truth) | (labels == UNLABELED)).all()


def test_flips_labels_and_moves_some_to_garbage():
    labels, truth, _ = simulate(classes=GROUPS, label_frequency=0.1, wrong_labels=0.2, labels_on_garbage=0.1)
    given, true = labels[labels != UNLABELED], truth[labels != UNLABELED]
    assert (len(given), (given == true).sum(), (true == 2).sum()) == (300, 210, 30)


def test_confusions_say_where_wrong_labels_go():
    labels, truth, _ = simulate(wrong_labels=0.25, confusions={"0": 1, "1": 0, "2": "0", "3": 2})
    assert set(zip(truth[labels != truth], labels[labels != truth], strict=True)) == {(0, 1), (1, 0), (2, 0), (3, 2)}
    assert (labels != truth).sum() == 1000


def test_only_drops_images_from_every_split_and_keeps_their_ids():
    pixels = np.arange(8, dtype=np.uint8).reshape(8, 1, 1)
    split = Split(ArrayImages(pixels), np.arange(8) % 4, SPLIT.classes)
    splits, truth = Simulation({"three": [3]}, only=[3, "1"]).apply({"train": split, "test": split}, 0, look_at=None)
    assert truth.tolist() == splits["test"].labels.tolist() == [1, 0, 1, 0]
    images = splits["train"].images
    assert (images.ids(range(4)), np.ravel(images.read([3, 0])).tolist()) == (["1", "3", "5", "7"], [7, 1])


def test_the_seed_decides():
    first, again, other = (simulate(seed, label_frequency=0.3)[0] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": {"a": [9]}}, "no class '9'"),
        ({"classes": {"a": [0], "b": [0]}}, "twice"),
        ({"classes": {"(other)": [0]}}, "garbage class's name"),
        ({"only": [0, 9]}, "no class '9'"),
        ({"only": [0, 1], "classes": {"a": [2]}}, "no class '2'"),
        ({"confusions": {"0": 1}}, "must map each"),
        ({"confusions": {"0": 0, "1": 0, "2": 0, "3": 0}}, "to another"),
        ({"label_frequency": 1.5}, "must be in"),
        ({"label_frequency": {"0": 0.5}}, "must name exactly"),
        ({"classes": {"a": [0]}, "wrong_labels": 0.1}, "labels_on_garbage"),
        ({"labels_on_garbage": 0.1}, "too little garbage"),
    ],
)
def test_impossible_simulations(options, message):
    with pytest.raises(UserError, match=message):
        simulate(**options)


def test_clear_labels_are_far_from_other_classes_and_one_sided_ones_are_like_each_other():
    picked = {way: simulate(label_frequency=0.1, picking=way)[0] == 0 for way in ("random", "clear", "one_sided")}
    assert {each.sum() for each in picked.values()} == {100}
    margins = FEATURES[:, 0] - FEATURES[:, 1:].max(axis=1)
    assert margins[picked["clear"]].min() > 0 > margins[picked["random"]].min()
    assert margins[picked["clear"]].mean() > margins[picked["random"]].mean() + 0.3
    directions = FEATURES / np.linalg.norm(FEATURES, axis=1, keepdims=True)
    assert directions[picked["one_sided"]].var(axis=0).sum() < 0.8 * directions[picked["random"]].var(axis=0).sum()
