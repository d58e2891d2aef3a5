import json
import subprocess

import pytest
import torch

from pu_lightning import cli
from pu_lightning.recipes.finetune.progress import PACE
from pu_lightning.results.curves import read_metrics
from tests.faults import SWITCH, TWO_PHASES, with_callback
from tests.helpers import (
    COMMAND,
    checkpoint_step,
    fit_args,
    probabilities,
    read_csv,
    run_fit,
    write_images,
    write_pets,
)

TWO_RANKS = ["--trainer.accelerator", "cpu", "--trainer.devices", "2"]
NO_BATCH_NORM = ["--model.backbone", "test_vit", "--model.pretrained", "false", "--data.image_size", "32"]


@pytest.fixture
def short_judge():
    """Not here: runs are compared with those of other processes."""


def run_in_processes(args):
    return subprocess.run([*COMMAND, *args], capture_output=True, text=True, timeout=200)


def assert_same_predictions(*paths):
    torch.testing.assert_close(*(torch.tensor(probabilities(path), dtype=torch.float32) for path in paths))


def test_two_ranks_give_the_loss_gradients_and_metrics_of_one(tmp_path):
    """1,437 rows and a batch of 31 do not divide evenly. The teacher is fixed early, to cover both phases."""

    def args(name, *more):
        options = ["--data.batch_size", "31", "--model.consistency", "1", "--trainer.log_every_n_steps", "1"]
        options += ["--trainer.precision", "32-true", "--model.lr", "1e-4"]
        options += with_callback("RecordGradients", path=tmp_path / f"{name}.pt") + TWO_PHASES
        return fit_args(tmp_path / name, *options, *more, model=NO_BATCH_NORM, steps=32)

    assert cli.main(args("one")) == 0
    done = run_in_processes(args("two", *TWO_RANKS, "--trainer.accumulate_grad_batches", "2"))
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Test: accuracy") == 1
    one, two = tmp_path / "one", tmp_path / "two"

    torch.testing.assert_close(torch.load(tmp_path / "two.pt"), torch.load(tmp_path / "one.pt"), atol=1e-4, rtol=1e-3)
    curves = read_metrics(two / "metrics.csv")
    assert "teacher/step" in curves[SWITCH]
    for step, row in read_metrics(one / "metrics.csv").items():
        for name in row.keys() - {*PACE, "train/logit_size"}:
            assert curves[step][name] == pytest.approx(row[name], abs=1e-4), (step, name)
    assert [row["id"] for row in read_csv(two / "predictions.csv")] == [str(row) for row in range(1437)]
    assert_same_predictions(two / "predictions.csv", one / "predictions.csv")
    counts = [json.loads((run / "summary.json").read_text())["unlabeled_counts"]["zero"] for run in (one, two)]
    assert counts[0] == pytest.approx(counts[1], abs=0.11)


def test_batch_norm_on_small_shares_learns_what_one_process_does(tmp_path):
    """Two images each. The backbone's layers are timm's, which fuse the norm with its activation."""
    model = ["--model.backbone", "test_efficientnet", "--model.pretrained", "false", "--data.image_size", "32"]
    options = ["--data.batch_size", "4", "--trainer.precision", "32-true", "--model.lr", "1e-5"]
    one, two = ([*options, *with_callback("RecordGradients", path=tmp_path / f"{name}.pt")] for name in ("one", "two"))
    run_fit(tmp_path / "one", *one, model=model, steps=3)
    done = run_in_processes(
        fit_args(tmp_path / "two", *two, *TWO_RANKS, "--trainer.compile=true", model=model, steps=3)
    )
    assert done.returncode == 0, done.stderr
    torch.testing.assert_close(torch.load(tmp_path / "two.pt"), torch.load(tmp_path / "one.pt"), atol=1e-4, rtol=1e-3)
    assert_same_predictions(tmp_path / "two/predictions.csv", tmp_path / "one/predictions.csv")


def test_a_model_from_two_ranks_repeats_its_predictions_on_one(tmp_path):
    """It also fails if Lightning renames the private hook by which its ranks vote on SIGTERM, which `fit` replaces."""
    no_vote = with_callback("ForbidBroadcasts", steps=[2, 3, 4])
    done = run_in_processes(fit_args(tmp_path, *TWO_RANKS, *TWO_PHASES, *no_vote, steps=40))
    assert done.returncode == 0, done.stderr
    assert cli.main(["predict", str(tmp_path), "digits", "--output", str(tmp_path / "again.csv")]) == 0
    assert_same_predictions(tmp_path / "again.csv", tmp_path / "predictions.csv")


def test_two_ranks_learn_from_a_teacher_what_one_does(tmp_path, finished_run):
    options = ["--model.teacher", finished_run, "--trainer.precision", "32-true", "--model.lr", "1e-4"]
    run_fit(tmp_path / "one", *options, model=NO_BATCH_NORM)
    done = run_in_processes(fit_args(tmp_path / "two", *options, *TWO_RANKS, model=NO_BATCH_NORM))
    assert done.returncode == 0, done.stderr
    one, two = (tmp_path / name for name in ("one", "two"))
    assert_same_predictions(two / "predictions.csv", one / "predictions.csv")
    doubts = [{row["id"]: float(row["p_wrong"]) for row in read_csv(run / "suspects.csv")} for run in (one, two)]
    assert doubts[0] == pytest.approx(doubts[1], abs=0.02)


def test_a_rank_with_no_rows_to_score(tmp_path):
    source = write_images(write_pets(tmp_path / "pets"), "test/cat/a.png")
    done = run_in_processes(fit_args(tmp_path / "run", *TWO_RANKS, source=source))
    assert done.returncode == 0, done.stderr
    assert len(read_csv(tmp_path / "run/predictions.csv")) == 36


@pytest.mark.parametrize(("fault", "saved_step"), [("die", 3), ("interrupt", 4)])
def test_trouble_on_one_rank_stops_all_and_one_process_can_resume(tmp_path, fault, saved_step):
    trouble = [*with_callback("Fault", kind=fault, step=4, rank=1), "--trainer.checkpoint_minutes", "0"]
    options = ["--trainer.precision", "32-true", "--model.lr", "1e-4"]
    args = fit_args(tmp_path / "run", *options, *TWO_RANKS, *trouble, model=NO_BATCH_NORM)
    assert run_in_processes(args).returncode != 0
    assert checkpoint_step(tmp_path / "run") == saved_step
    for name in ("run", "whole"):
        run_fit(tmp_path / name, *options, model=NO_BATCH_NORM)
    assert_same_predictions(tmp_path / "run/predictions.csv", tmp_path / "whole/predictions.csv")
