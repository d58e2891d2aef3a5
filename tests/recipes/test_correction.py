"""Hand-picked labels and answers, on scikit-learn's digits."""

import json
import subprocess

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch.nn import functional as F

import pu_lightning
from pu_lightning.data.cache import Cache
from pu_lightning.recipes.correction.picking import Border
from pu_lightning.recipes.frozen.pseudo_labels import Mixture
from pu_lightning.run.config import Config
from tests.helpers import COMMAND, QUICKSTART, fill_in, fit_args, probabilities, read_csv, run_fit, write_csv

PIXELS, DIGITS = load_digits(return_X_y=True)
TRUTH = np.array([*map(str, range(6)), *["(other)"] * 4])[DIGITS]
SIMULATE = {"classes": {str(digit): [digit] for digit in range(6)}, "label_frequency": 0.15}


def fit(run_dir, picking, answers=None, **data):
    data = {"simulate": SIMULATE | {"picking": picking}, **data}
    return pu_lightning.fit(PIXELS.astype(np.float32), run_dir, labels=DIGITS, answers=answers, data=data)


def accuracy(run):
    lines = [line for line in read_csv(run.path / "predictions.csv") if not (line["given_label"] or line.get("answer"))]
    return np.mean([line["best_guess"] == TRUTH[int(line["id"])] for line in lines])


def covered(summary):
    truth = summary["truth"]["unlabeled_counts"]
    return np.mean(
        [count["low"] <= truth[name] <= count["high"] for name, count in summary["unlabeled_counts"].items()]
    )


def width(summary):
    return sum(count["high"] - count["low"] for count in summary["unlabeled_counts"].values())


def audit(run, table, size=100):
    return fill_in(pu_lightning.review(run, table, audit=size, next=0, suspects=0).table, lambda id: TRUTH[int(id)])


@pytest.fixture(autouse=True)
def the_same_audit_each_time(monkeypatch):
    """Its draw follows from a run's random id, and from the path of its file."""
    monkeypatch.setattr("pu_lightning.results.review.questions.digest", lambda _: "1")


def test_hand_picking_is_noticed_and_an_audit_cures_it(tmp_path, capsys):
    trusting, first = fit(tmp_path / "trusting", "one_sided", random_labels=True), fit(tmp_path / "first", "one_sided")
    assert "At least" in capsys.readouterr().out.rpartition("Starting in")[2]
    assert covered(trusting.summary) < 0.5
    assert covered(first.summary) == 1
    assert first.summary["hand_picking"]["noticed"]
    assert any("look hand-picked" in warning for warning in first.summary["warnings"])
    assert accuracy(first) > accuracy(trusting) + 0.1

    second = fit(tmp_path / "second", "one_sided", audit(first, tmp_path / "answers.csv"))
    said = second.summary["audit"]["accuracy"]
    assert (second.summary["intervals_rest_on"], second.summary["audit"]["images"]) == ("audit", 100)
    assert covered(second.summary) > 0.8
    assert width(second.summary) < width(first.summary) / 3
    assert accuracy(second) > 0.9
    assert said["estimate"] == pytest.approx(accuracy(second), abs=said["high"] - said["low"])
    predicted = pu_lightning.load(second.path).predict(PIXELS.astype(np.float32)).probabilities
    assert predicted == pytest.approx(probabilities(second.path / "predictions.csv"), abs=1e-4)

    refuted = fit(tmp_path / "refuted", "one_sided", tmp_path / "answers.csv", random_labels=True)
    assert refuted.summary["intervals_rest_on"] == "audit"


def test_without_garbage_no_class_swallows_what_was_not_picked(tmp_path):
    def closed(name, classes, picking, label_frequency, random_labels=False):
        simulate = {"classes": classes, "label_frequency": label_frequency, "picking": picking}
        data, model = {"simulate": simulate, "random_labels": random_labels}, {"garbage": False}
        run = pu_lightning.fit(PIXELS.astype(np.float32), tmp_path / name, labels=DIGITS, data=data, model=model)
        return run.summary

    each = {str(digit): [digit] for digit in range(10)}
    trusting, picked = closed("trusting", each, "clear", 0.15, True), closed("picked", each, "clear", 0.15)
    assert any("look hand-picked" in warning for warning in picked["warnings"])
    assert picked["metrics"]["count_error"] < trusting["metrics"]["count_error"] / 3
    assert covered(picked) >= 0.9

    classes = {"0": [0], "1": [1], "large": list(range(2, 10))}
    truly_large = closed("large", classes, "random", {"0": 0.2, "1": 0.2, "large": 0.03})
    assert not truly_large["hand_picking"]["noticed"]


def test_random_labels_are_left_alone_and_only_vouching_narrows_their_intervals(tmp_path):
    vouched, unsaid = fit(tmp_path / "vouched", "random"), fit(tmp_path / "unsaid", "random", random_labels=False)
    assert not unsaid.summary["hand_picking"]["noticed"]
    assert read_csv(unsaid.path / "predictions.csv") == read_csv(vouched.path / "predictions.csv")
    assert (vouched.summary["intervals_rest_on"], unsaid.summary["intervals_rest_on"]) == ("random labels", "nothing")
    assert width(vouched.summary) < width(unsaid.summary) / 2


def test_an_audited_image_is_scored_without_its_own_answer(tmp_path):
    """Answers that are pure noise can be learned by heart, but not foreseen."""
    rng, names = np.random.default_rng(0), np.unique(TRUTH)
    first = fit(tmp_path / "first", "clear")
    assert first.summary["hand_picking"]["classes_regrown"]
    table = fill_in(audit(first, tmp_path / "a.csv", 300), lambda _: rng.choice(names))
    assert fit(tmp_path / "second", "clear", table).summary["audit"]["accuracy"]["low"] < 1 / len(names)


@pytest.mark.parametrize("picking", ["random", "clear"])
def test_answers_of_only_one_kind_do_no_harm(tmp_path, picking):
    first = fit(tmp_path / "first", picking, random_labels=False)
    pile = [int(line["id"]) for line in read_csv(first.path / "predictions.csv") if not line["given_label"]]
    for kind, is_other in [("known", False), ("garbage", True)]:
        lines = [{"id": row, "label": TRUTH[row]} for row in pile if (TRUTH[row] == "(other)") == is_other][:30]
        second = fit(tmp_path / kind, picking, write_csv(tmp_path / f"{kind}.csv", lines), random_labels=False)
        assert accuracy(second) > accuracy(first) - 0.02


def test_known_negatives_teach_and_are_no_part_of_the_pile(tmp_path):
    rng, labels = np.random.default_rng(0), np.full(len(TRUTH), None)
    for name in np.unique(TRUTH):
        labels[rng.permutation(np.flatnonzero(name == TRUTH))[: 40 if name == "(other)" else 4]] = name
    source, only_known = PIXELS.astype(np.float32), [None if label == "(other)" else label for label in labels]
    without = pu_lightning.fit(source, tmp_path / "without", labels=only_known)
    run = pu_lightning.fit(source, tmp_path / "with", labels=list(labels))
    assert accuracy(run) > max(accuracy(without) + 0.02, 0.8)
    assert run.summary["negatives"] == 40
    pile = sum(count["estimate"] for count in run.summary["unlabeled_counts"].values())
    assert pile == pytest.approx(len(TRUTH) - 64, abs=0.5)


def test_answers_improve_a_backbone_that_is_trained_on_two_ranks(tmp_path):
    options = ["--data.simulate.picking", "clear", "--data.simulate.label_frequency", "0.2", "--trainer.devices"]
    first = run_fit(tmp_path / "first", *options, 1, steps=100)
    names = np.array(["zero", "one", "two", "three", *["(other)"] * 6])
    truth = names[Config.parse(QUICKSTART).settings.read_data(Cache())[1].training_classes.clip(max=4)]
    table = pu_lightning.review(tmp_path / "first", tmp_path / "a.csv", audit=100, next=30).table
    fill_in(table, lambda id: truth[int(id)])
    args = fit_args(tmp_path / "second", *options, 2, "--data.answers", table, steps=100)
    subprocess.run([*COMMAND, *args], check=True, timeout=200)
    second = json.loads((tmp_path / "second/summary.json").read_text())
    assert second["metrics"]["test/accuracy"] > first["metrics"]["test/accuracy"] + 0.03
    assert covered(second) >= 0.8


def test_an_audit_gives_a_plain_head_counts_too(tmp_path):
    options = {"labels": DIGITS, "data": {"simulate": SIMULATE}, "model": {"head": "SmoothedSoftmax"}}
    first = pu_lightning.fit(PIXELS.astype(np.float32), tmp_path / "first", **options)
    answers = audit(first, tmp_path / "a.csv", 200)
    second = pu_lightning.fit(PIXELS.astype(np.float32), tmp_path / "second", answers=answers, **options)
    assert first.summary["unlabeled_counts"] is None
    assert covered(second.summary) > 0.8
    assert accuracy(second) > 0.85


@pytest.mark.parametrize("cuts_the_classes", [True, False])
def test_much_garbage_around_the_labels_regrows_only_classes_that_its_border_cuts(cuts_the_classes):
    """Otherwise the garbage is a cloud of its own, which weak features mix with every class."""
    torch.manual_seed(0)
    rows = torch.arange(2000)
    classes, is_garbage, centres = rows % 5, rows >= 1000, 4 * F.normalize(torch.randn(5, 16))
    points = centres[classes] * (~is_garbage[:, None] | cuts_the_classes) + torch.randn(2000, 16)
    border = Border(Mixture(points, 5), classes.masked_fill(is_garbage, 5), classes.masked_fill(rows >= 200, -1))
    picking = border.examine()
    assert picking.neighbours_called_other > 0.25
    assert picking.classes_regrown == cuts_the_classes
