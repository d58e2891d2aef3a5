import json

import pytest
from torch.overrides import TorchFunctionMode

from pu_lightning import PUModule
from pu_lightning.model.classifier import Classifier
from pu_lightning.recipes.finetune.best import BestSoFar
from pu_lightning.results.curves import read_metrics
from tests.faults import SWITCH, TWO_PHASES
from tests.helpers import TINY, read_csv, recipe_of, run_fit, write_pets

# Nothing slows memorisation down here, so the recipe is all that stands against it.
MEMORISING = ["--model.augmentation", "none", "--model.lr", "0.005", "--data.batch_size", "96"]
MEMORISING += ["--model.head.floor", "false"]


def test_the_recipe_holds_where_the_plain_likelihood_collapses(tmp_path, monkeypatch):
    frequency_of_the_best, is_overdue = {}, BestSoFar.is_overdue

    def noting_the_best(best, *args):
        frequency_of_the_best[best.step] = best.network.head.label_frequency()[0].item()
        return is_overdue(best, *args)

    monkeypatch.setattr(BestSoFar, "is_overdue", noting_the_best)
    guarded = run_fit(tmp_path / "guarded", *MEMORISING, steps=900)
    monkeypatch.setattr(BestSoFar, "is_overdue", lambda *_: False)
    monkeypatch.setattr(PUModule, "result", property(lambda module: module.average))
    plain = run_fit(tmp_path / "plain", *MEMORISING, steps=900)

    assert min(plain["label_frequency"].values()) > 0.7  # The truth is 0.2 to 0.5.
    assert plain["metrics"]["test/accuracy"] < 0.8
    assert guarded["metrics"]["test/accuracy"] > 0.9
    assert guarded["metrics"]["count_error"] < 0.25

    curves = read_metrics(tmp_path / "guarded/metrics.csv")
    (teacher_step,) = [int(row["teacher/step"]) for row in curves.values() if "teacher/step" in row]
    exported = Classifier.load(tmp_path / "guarded").head.label_frequency()[0].item()
    assert exported == pytest.approx(frequency_of_the_best[teacher_step])
    assert exported != pytest.approx(curves[teacher_step]["head_label_frequency/zero"])  # The best is calibrated.


def test_nothing_is_read_back_between_logging_steps(tmp_path):
    """On a GPU, each of these would make the host wait."""
    read_backs = set()
    recipe, log = recipe_of(tmp_path, *TWO_PHASES, "--trainer.log_every_n_steps", "20", steps=35)

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in ("item", "tolist", "numpy", "cpu", "nonzero", "__bool__", "__float__", "__int__"):
                read_backs.add(recipe.trainer.global_step)
            return function(*args, **kwargs or {})

    with Watch():
        recipe.train(log)
    assert read_backs == {0, SWITCH // 2, 20, SWITCH, 35}  # The start, two held-out checks, a log and the end.


def test_the_summary_repeats_the_best_held_out_check(finished_run):
    """The first comes from the evidence, and the second from Lightning's validation."""
    metrics = json.loads((finished_run / "summary.json").read_text())["metrics"]
    checks = [row for row in read_metrics(finished_run / "metrics.csv").values() if "held_out/loss" in row]
    best = min(checks, key=lambda row: row["held_out/loss"])
    for name in ("held_out/loss", "held_out/label_accuracy"):
        assert metrics[name] == pytest.approx(best[name])


def test_a_recovering_loss_gets_its_chance_before_the_teacher_is_fixed(finished_run):
    network = Classifier.load(finished_run).network
    best, overdue = BestSoFar(network), []
    for step, loss in [(10, 0.5), (50, 3.0), (200, 0.9), (250, 0.4), (300, 0.41), (400, 0.45), (410, 0.5)]:
        best.consider(network, loss, 300, step)
        overdue.append(best.is_overdue(step, 1000))
    assert (best.step, overdue) == (250, [False] * 6 + [True])  # At 400, two misses are too few.
    for loss, best_step in [(0.399, 250), (0.39, 500)]:  # After so many misses, a third of a nat may be luck.
        best.consider(network, loss, 300, 500)
        assert best.step == best_step


@pytest.mark.parametrize(
    "backbone",
    [
        ["--model.backbone", "test_vit", "--data.image_size", "32"],
        ["--model.backbone", "mobilenetv3_small_050"],
        ["--model.backbone", "mobilenetv4_conv_small"],
        ["--model.backbone", "test_resnet", "--model.backbone_args", json.dumps({"in_chans": 1})],
    ],
    ids=lambda args: args[1],
)
def test_timm_backbones_learn(tmp_path, backbone):
    pets = write_pets(tmp_path / "pets", labeled=20, unlabeled=0, size=(80, 70))
    model = ["--data.image_size", "32", "--data.batch_size", "16", "--model.pretrained", "false", *backbone]
    run_fit(tmp_path / "run", "--model.augmentation", "weak", source=pets, steps=50, model=model)
    rows = read_csv(tmp_path / "run/predictions.csv")
    assert sum(row["prediction"] == row["given_label"] for row in rows) >= 36


def test_a_large_class_does_not_crowd_out_the_small_ones(tmp_path):
    classes = json.dumps({"a": [0], "b": [1], "c": [2], "rest": [3, 4, 5, 6, 7, 8, 9]})
    options = ["--data.simulate.classes", classes, "--model.augmentation", "weak"]
    assert run_fit(tmp_path, *options, source="digits", steps=250)["metrics"]["test/accuracy"] > 0.95


def test_the_seed_decides_the_result(tmp_path):
    for name, seed in [("first", 1), ("again", 1), ("other", 2)]:
        run_fit(tmp_path / name, "--seed_everything", seed, model=TINY)
    first, again, other = (read_csv(tmp_path / name / "predictions.csv") for name in ("first", "again", "other"))
    assert first == again != other
