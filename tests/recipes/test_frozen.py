import json
import math
import os
import subprocess

import pytest
import torch

from pu_lightning import cli
from pu_lightning.data.cache import Cache
from pu_lightning.model.network import Network
from pu_lightning.run.config import Config
from tests.helpers import COLOURS, COMMAND, FROZEN, ROOT, noisy_image, read_csv, recipe_of, run_fit, write_pets


def test_finds_the_classes_and_exports_what_it_fitted(tmp_path):
    summary = run_fit(tmp_path, model=FROZEN, steps=200)
    assert summary["metrics"]["test/accuracy"] > 0.88
    assert summary["metrics"]["count_error"] < 0.2
    assert sum(count["estimate"] for count in summary["unlabeled_counts"].values()) == pytest.approx(1235, abs=0.5)
    assert cli.main(["predict", str(tmp_path / "model"), "digits", "--output", str(tmp_path / "again.csv")]) == 0
    for row, again in zip(read_csv(tmp_path / "predictions.csv"), read_csv(tmp_path / "again.csv"), strict=True):
        assert float(row["p_two"]) == pytest.approx(float(again["p_two"]), abs=1e-4)


def test_a_linear_probe_on_pixels_is_one_layer_that_equals_its_members(tmp_path):
    config = [f"--config={ROOT}/configs/questions/jaskie.yaml", "--data.simulate.label_frequency=0.3"]
    config += ["--data.source=digits", "--trainer.accelerator=cpu"]
    recipe, log = recipe_of(tmp_path, *config, source="digits", model=[], steps=300)
    classifier, cross_fit = recipe.train(log).classifier, recipe.cross_fit
    assert (classifier.network.neck, classifier.network.linear.weight.shape) == (None, (2, 64))
    test = Config.parse(config).settings.read_data(Cache())[1].splits["test"]
    loader = recipe.cache.open("test", test, classifier.preprocessing, classifier.device, embedder=classifier)
    features = loader.store[loader.rows]
    logits = classifier.infer(features)
    torch.testing.assert_close(logits, cross_fit.logits(features), atol=1e-3, rtol=0)
    assert (logits.argmax(dim=1).numpy() == test.labels).mean() > 0.9


def test_the_verdict_on_garbage_is_cached_for_the_same_start_only(tmp_path, monkeypatch):
    verdicts = [True, False]
    monkeypatch.setattr("pu_lightning.recipes.finetune.start.looks_closed", lambda *_: verdicts.pop(0))
    monkeypatch.setattr("pu_lightning.recipes.finetune.start.QUICK_STEPS", 1)
    for attempt, (seed, expected) in enumerate([(0, True), (1, False), (0, True), (1, False)]):
        options = ["--seed_everything", seed, "--data.cache_dir", tmp_path / "cache"]
        assert ("no clear sign" in str(run_fit(tmp_path / str(attempt), *options)["warnings"])) == expected


@pytest.mark.parametrize("head", sorted(ROOT.glob("configs/heads/*.yaml")), ids=lambda path: path.stem)
def test_every_head_fits(tmp_path, head):
    run_fit(tmp_path / "run", "--config", head, source=write_pets(tmp_path / "pets"), model=FROZEN, steps=40)
    rows = {row["id"]: row for row in read_csv(tmp_path / "run/predictions.csv")}
    assert float(rows["unlabeled/cat0.png"]["p_cat"]) > float(rows["unlabeled/cat0.png"]["p_dog"])
    assert len(read_csv(tmp_path / "run/suspects.csv")) == 12


def test_features_are_cached_for_the_same_weights_only(tmp_path, monkeypatch):
    source, embedded, features = write_pets(tmp_path / "pets"), [], Network.features
    monkeypatch.setattr(Network, "features", lambda self, views: embedded.append(len(views)) or features(self, views))
    for name, args, images in [("a", [], 36), ("b", ["--model.garbage=true"], 0), ("c", ["--seed_everything=1"], 36)]:
        embedded.clear()
        run_fit(tmp_path / name, *args, "--data.cache_dir", tmp_path / "cache", source=source, model=FROZEN)
        assert sum(embedded[1:]) == images  # The first is the trial that measures the width.


@pytest.mark.parametrize("model", [FROZEN, ["--model.backbone_args", '{"width": 16}']], ids=["frozen", "fine-tuned"])
def test_a_pile_without_garbage_gets_none(tmp_path, model):
    summary = run_fit(tmp_path / "run", "--data.simulate.label_frequency=0.15", source="digits", model=model, steps=200)
    assert summary["unlabeled_counts"]["(other)"]["estimate"] < 1
    assert summary["metrics"]["test/accuracy"] > 0.85
    assert "no clear sign" in str(summary["warnings"])
    assert model is FROZEN or any(row["train/pseudo_labels_kept"] for row in read_csv(tmp_path / "run/metrics.csv"))
    assert cli.main(["fit", "--config", str(tmp_path / "run/config.yaml"), "--run_dir", str(tmp_path / "again")]) == 0
    assert json.loads((tmp_path / "again/summary.json").read_text())["metrics"] == summary["metrics"]


def test_a_small_folder_trains_on_pretrained_weights(tmp_path):
    """At 32 px, nine in ten of this backbone's features are dead. The only test that downloads anything."""
    source = write_pets(tmp_path / "pets", labeled=20, unlabeled=12, size=(32, 32))
    for name, colour in COLOURS.items():
        (source / "test" / name).mkdir(parents=True)
        for index in range(10):
            noisy_image(colour, (32, 32), seed=1000 + index).save(source / "test" / name / f"{index}.png")
    model = ["--model.backbone", "resnet18.a1_in1k", "--data.image_size", "32"]
    args = [*COMMAND, "fit", "--data.source", source, "--run_dir", tmp_path / "run", *model]
    done = subprocess.run(args, capture_output=True, text=True, env=os.environ | {"HF_HUB_OFFLINE": "0"})
    if "Cannot fetch the weights" in done.stderr:
        pytest.skip("needs the Hugging Face hub")
    assert "resnet18.a1_in1k, frozen" in done.stdout, done.stderr
    assert json.loads((tmp_path / "run/summary.json").read_text())["metrics"]["test/accuracy"] > 0.9


def test_a_narrow_verdict_for_garbage_is_said_and_widens_the_interval(tmp_path, monkeypatch):
    for name in ("_EVIDENCE", "_PLAIN_EVIDENCE"):
        monkeypatch.setattr(f"pu_lightning.recipes.frozen.crossfit.{name}", math.inf)
    summary = run_fit(tmp_path, model=["--model.frozen", "true", "--model.backbone", "pixels"], steps=60)
    garbage = summary["unlabeled_counts"]["(other)"]
    assert garbage["low"] == 0 < 500 < garbage["estimate"]
    assert any("only just show" in warning for warning in summary["warnings"])
