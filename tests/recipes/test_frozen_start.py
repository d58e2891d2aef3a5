import json
import math
import subprocess

import pytest
import timm
import torch

from pu_lightning import PUModule, cli
from pu_lightning.model.classifier import Classifier
from pu_lightning.recipes.defaults import choose_lr
from pu_lightning.recipes.finetune.frozen_start import fit_frozen_start
from tests.helpers import COMMAND, fit_args, interrupt, probabilities, recipe_of, run_fit


def test_the_first_step_starts_where_the_frozen_fit_ends(tmp_path, pretrained):
    recipe, log = recipe_of(tmp_path, "--model.lr", "1e-9", "--trainer.precision", "32", model=pretrained, steps=1)
    recipe.train(log)
    untrained = torch.distributions.Categorical(torch.tensor([*recipe.data.split.label_counts, 1235.0])).entropy()
    assert max(recipe.module.best.loss, recipe.start.frozen_loss) < untrained - 0.03


def test_a_ruinous_rate_exports_the_frozen_fit_also_after_resuming_on_two_ranks(tmp_path, pretrained):
    run_fit(tmp_path / "frozen", "--model.frozen", "true", model=pretrained, steps=300)
    options = ["--model.lr", "0.3", "--trainer.precision", "32"]
    interrupt(tmp_path / "tuned", 3, *options, model=pretrained, steps=12)
    command = [*COMMAND, *fit_args(tmp_path / "tuned", *options, "--trainer.devices", 2, model=pretrained, steps=12)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "the frozen fit is the result" in done.stdout, done.stderr
    frozen, tuned = (probabilities(tmp_path / name / "predictions.csv") for name in ("frozen", "tuned"))
    assert abs(frozen - tuned).mean() < 0.01
    counts = json.loads((tmp_path / "tuned/summary.json").read_text())["unlabeled_counts"]
    assert sum(count["estimate"] for count in counts.values()) == pytest.approx(1235, abs=0.5)
    assert cli.main(["test", str(tmp_path / "tuned")]) == 0


def test_rates_follow_the_family_and_the_batch():
    backbones = [timm.create_model(name, num_classes=0) for name in ("test_vit", "test_convnext", "test_resnet")]
    transformer, convnext, resnet = (PUModule(["a", "b"], each, pretrained=True).lr for each in backbones)
    assert 10 * transformer < convnext < resnet
    assert choose_lr("transformer", 256) == 2 * transformer
    assert choose_lr("transformer", 65_536) == 4 * transformer


@pytest.mark.parametrize("frozen", ["true", "false"])
def test_both_recipes_learn_a_mix_up(tmp_path, frozen):
    classes = {"a": [0, 1], "b": [2, 3], "c": [4, 5], "d": [6, 7]}
    simulate = {
        "classes": classes,
        "only": [*range(8)],
        "wrong_labels": 0.3,
        "confusions": dict(zip("abcd", "badc", strict=True)),
    }
    model = ["--model.backbone", "small_convnet", "--model.backbone_args", '{"width": 16}', "--model.frozen", frozen]
    summary = run_fit(tmp_path, "--data.simulate", json.dumps(simulate), source="digits", model=model, steps=300)
    assert summary["wrong_labels"] == pytest.approx(0.3 * sum(summary["labels"].values()), rel=0.25)
    assert {each["class"] + each["label"] for each in summary["mix_ups"][:4]} == {"ab", "ba", "cd", "dc"}
    head = Classifier.load(tmp_path).head
    assert head.look_alikes[:, 0].tolist() == [1, 0, 3, 2]
    assert head.wrong_label_rate().mean().item() == pytest.approx(0.3, abs=0.1)


def test_features_too_weak_to_show_garbage_do_not_rule_it_out(tmp_path, pretrained):
    shuffled = json.dumps({"label_frequency": 0.3, "wrong_labels": 0.9})
    recipe, log = recipe_of(
        tmp_path, "--data.simulate", shuffled, source="digits", model=[*pretrained, "--model.lr", "1e-9"], steps=1
    )
    recipe.train(log)
    assert recipe.plan.may_be_closed
    assert not recipe.start.is_closed
    assert recipe.module.student.linear.bias[-1] > -10


def test_an_interval_allows_for_a_wrong_verdict_against_garbage_also_after_resuming(tmp_path, pretrained, monkeypatch):
    for name in ("_EVIDENCE", "_LEAST_GARBAGE", "_PLAIN_EVIDENCE"):
        monkeypatch.setattr(f"pu_lightning.recipes.frozen.crossfit.{name}", math.inf)
    monkeypatch.setattr(
        "pu_lightning.recipes.finetune.start.fit_frozen_start",
        lambda *args: fit_frozen_start(*args)._replace(is_closed=True, held_out_loss=math.inf),
    )
    options = ["--model.lr", "1e-9", "--trainer.precision", "32"]
    interrupt(tmp_path, 1, *options, model=pretrained, steps=2)
    summary = run_fit(tmp_path, *options, model=pretrained, steps=2)
    garbage, truth = summary["unlabeled_counts"]["(other)"], summary["truth"]["unlabeled_counts"]["(other)"]
    assert garbage["estimate"] < 1 < truth < garbage["high"]
