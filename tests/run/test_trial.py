from dataclasses import replace
from unittest.mock import patch

import pytest
import torch

from pu_lightning.data.appearance import Appearance
from pu_lightning.data.cache import Cache
from pu_lightning.model import classifier as classifier_module
from pu_lightning.run.advice import advise_on_fine_tuning
from pu_lightning.run.config import Config
from pu_lightning.run.facts import Facts, Hardware, Trial
from pu_lightning.run.resolution import is_open_to_trial, resolve, settled_options
from pu_lightning.run.trial import try_against_pixels
from tests.helpers import FROZEN, QUICKSTART, recipe_of

DINO = "vit_small_patch14_dinov2.lvd142m"


def planned(*args, size=28, labeled=1200, trial=None):
    settings = Config.parse(["--data.source=photos", *args]).settings
    facts = Facts(["cat", "dog"], labeled, 6400 - labeled, Appearance(size), trial=trial)
    return settings, resolve(settings, facts, Hardware(cores=2)), facts


@pytest.mark.parametrize(
    ("size", "labeled", "gains", "expected"),
    [
        (28, 1200, (2.0, 0.6), (DINO, True)),
        (28, 1200, (2.0, 1.9), ("small_convnet", False)),
        (28, 40, (2.0, 1.9), (DINO, True)),
        (28, 40, (0.5, 1.9), ("pixels", True)),
        (200, 1200, (2.0, 1.9), (DINO, True)),
        (200, 40, (-0.05, 0.02), (DINO, True)),
    ],
)
def test_the_trial_decides_and_its_config_repeats_that_without_one(size, labeled, gains, expected):
    _, plan, _ = planned(size=size, labeled=labeled, trial=Trial(1000, *gains))
    assert (plan.backbone, plan.frozen) == expected
    settings, again, _ = planned(*(f"--{k}={v}" for k, v in settled_options(plan).items()), size=size, labeled=labeled)
    assert (settled_options(again), again.preprocessing) == (settled_options(plan), plan.preprocessing)
    assert not is_open_to_trial(settings, again)


def test_only_a_free_choice_is_tried():
    assert is_open_to_trial(*planned()[:2])
    for option in (f"model.backbone={DINO}", "model.frozen=true", "data.image_size=56", "trainer.max_steps=9"):
        assert not is_open_to_trial(*planned(f"--{option}")[:2])


def test_pixels_beat_features_that_are_blind(monkeypatch):
    """The real cross-fits, with a backbone whose features are noise in place of the download."""
    create = classifier_module.create_backbone

    class Blind(torch.nn.Module):
        def forward(self, images):
            return torch.randn(len(images), 8)

    monkeypatch.setattr(
        classifier_module, "create_backbone", lambda name, *a: create(name, *a) if name == "pixels" else Blind()
    )
    settings = Config.parse([*QUICKSTART, *FROZEN]).settings
    train = settings.read_data(Cache())[0]
    facts = Facts.of(train, settings)
    trial = try_against_pixels(resolve(settings, facts, Hardware()), facts, train, settings.open_cache())
    assert trial.images == pytest.approx(600, abs=10)
    assert trial.pretrained < 0.1 < 1 < trial.pixels

    monkeypatch.setattr(classifier_module, "create_backbone", None)  # The same labels need no second trial.
    plan = resolve(settings, facts, Hardware())
    assert try_against_pixels(plan, facts, train, settings.open_cache()) == trial
    with pytest.raises(TypeError):
        try_against_pixels(plan, facts, replace(train, labels=train.labels[::-1].copy()), settings.open_cache())


@pytest.mark.parametrize(
    ("labeled", "accuracy", "wrong", "is_advised"),
    [(1200, 0.85, 0, True), (1200, 0.98, 0, False), (1200, 0.85, 170, False), (100, 0.85, 0, False)],
)
def test_fine_tuning_is_advised_where_there_are_labels_and_room_to_gain(tmp_path, labeled, accuracy, wrong, is_advised):
    settings, plan, facts = planned(size=200, labeled=labeled)
    summary = {"metrics": {"held_out/label_accuracy": accuracy}, "wrong_labels": wrong}
    classifier = recipe_of(tmp_path, model=FROZEN)[0].classifier
    assert ("min here" in advise_on_fine_tuning(settings, plan, facts, summary, classifier)) == is_advised
    assert not advise_on_fine_tuning(settings, replace(plan, on_gpu=True), facts, summary, classifier)
    with patch.object(Hardware, "detect", lambda _: Hardware(processes=512)):  # More than a batch has images.
        assert bool(advise_on_fine_tuning(settings, plan, facts, summary, classifier)) == is_advised
