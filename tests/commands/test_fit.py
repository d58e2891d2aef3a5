import json
import os
import re
import subprocess

import pytest
import yaml

from pu_lightning import cli
from tests.helpers import (
    COMMAND,
    ROOT,
    error_of,
    fit_args,
    interrupt,
    noisy_image,
    read_csv,
    run_fit,
    write_images,
    write_pets,
)


def test_a_run_writes_its_directory(finished_run):
    summary = json.loads((finished_run / "summary.json").read_text())
    assert summary["classes"] == ["zero", "one", "two", "three", "(other)"] == list(summary["unlabeled_counts"])
    assert summary["images_per_second"] > 0
    assert (finished_run / "checkpoints/last.ckpt").exists()

    rows = read_csv(finished_run / "predictions.csv")
    per_class = [f"p_{name}" for name in summary["classes"]]
    assert list(rows[0]) == ["id", "given_label", "prediction", "confidence", *per_class, "best_guess", "best_guess_p"]
    assert [row["id"] for row in rows] == [str(index) for index in range(1437)]
    counts = summary["unlabeled_counts"].values()
    assert sum(count["estimate"] for count in counts) == pytest.approx(
        sum(not row["given_label"] for row in rows), abs=1
    )
    assert all(count["low"] <= count["estimate"] <= count["high"] for count in counts)


def test_the_saved_config_is_resolved_and_reruns_the_run(finished_run, tmp_path):
    saved = yaml.safe_load((finished_run / "config.yaml").read_text())
    assert saved["data"].pop("random_labels") == "auto"  # Or a copy of this config would vouch for other labels.
    assert "auto" not in [*saved["data"].values(), *saved["model"].values(), saved["trainer"]["precision"]]
    assert cli.main(["fit", "--config", str(finished_run / "config.yaml"), "--run_dir", str(tmp_path)]) == 0
    assert read_csv(tmp_path / "predictions.csv") == read_csv(finished_run / "predictions.csv")


@pytest.mark.parametrize("garbage", ["true", "false"])
@pytest.mark.parametrize("head", sorted(ROOT.glob("configs/heads/*.yaml")), ids=lambda path: path.stem)
def test_every_head_learns(tmp_path, head, garbage):
    summary = run_fit(
        tmp_path / "run", "--config", head, "--model.garbage", garbage, source=write_pets(tmp_path / "pets"), steps=40
    )
    assert ("(other)" in summary["classes"]) == (garbage == "true")
    assert (summary["label_frequency"] is None) == (head.stem in ("standard", "smoothed"))
    rows = {row["id"]: row for row in read_csv(tmp_path / "run/predictions.csv")}
    assert float(rows["unlabeled/cat0.png"]["p_cat"]) > float(rows["unlabeled/cat0.png"]["p_dog"])
    assert float(rows["unlabeled/dog0.png"]["p_dog"]) > float(rows["unlabeled/dog0.png"]["p_cat"])


def test_the_command_says_what_it_found_and_what_came_of_it(tmp_path):
    done = subprocess.run([*COMMAND, *fit_args(tmp_path, steps=150)], capture_output=True, text=True, check=True)
    for words in [
        "1,235 unlabeled",
        "three      28",
        "Device: 1 ×",
        "model.garbage=if_seen",
        "Test: accuracy",
        "(true)",
    ]:
        assert words in done.stdout
    assert re.search(r"^Training: 150/150 steps, .*, expected to end \w+ \d\d:\d\d$", done.stderr, re.MULTILINE)
    assert "Warning" not in done.stderr


def test_one_known_class_with_three_labels(tmp_path):
    paths = [f"train/pos/{i}.png" for i in range(3)] + [f"unlabeled/{i}.png" for i in range(254)]
    source = write_images(tmp_path / "images", *paths, "test/pos/a.png", "test/neg/a.png", "val/pos/a.png")
    summary = run_fit(tmp_path / "run", source=source)
    assert summary["classes"] == ["pos", "(other)"]
    assert {"validation/ece", "test/ece"} <= summary["metrics"].keys()
    assert "neg: scored as (other)" in str(summary["warnings"])
    assert "Under 20 labels for pos" in str(summary["warnings"])
    assert len(read_csv(tmp_path / "run/predictions.csv")) == 257


def test_names_stay_text_in_spreadsheets(tmp_path):
    source = write_images(tmp_path / "images", "=1+1/a.png", "=1+1/b.png", 'a,"b"/a.png', "@loose.png")
    run_fit(tmp_path / "run", source=source)
    rows = read_csv(tmp_path / "run/predictions.csv")
    assert {row["given_label"] for row in rows} == {"", "'=1+1", 'a,"b"'}
    assert not any(cell.startswith(("=", "@")) for row in rows for cell in row.values())


def test_many_classes_get_their_top_five(tmp_path):
    source = write_images(tmp_path / "images", *(f"{name}/{i}.png" for name in range(120) for i in range(2)))
    run_fit(tmp_path / "run", source=source)
    row = read_csv(tmp_path / "run/predictions.csv")[0]
    assert (row["top1"], row["top1_p"], len(row)) == (row["prediction"], row["confidence"], 16)


def test_a_finished_run_says_so_and_is_left_alone(finished_run, capsys):
    before = {path: path.stat().st_mtime_ns for path in finished_run.rglob("*")}
    run_fit(finished_run, "--data.workers", "0", steps=60)
    assert "already finished" in capsys.readouterr().out
    assert "trainer.max_steps was 60, is 61" in error_of(fit_args(finished_run, steps=61), capsys)
    assert {path: path.stat().st_mtime_ns for path in finished_run.rglob("*")} == before


def relabel(source):
    (source / "unlabeled/cat0.png").rename(source / "cat/new.png")


def replace_under_the_same_name_and_time(source):
    before = (source / "unlabeled/cat0.png").stat()
    noisy_image(seed=99).save(source / "unlabeled/cat0.png")
    os.utime(source / "unlabeled/cat0.png", ns=(before.st_atime_ns, before.st_mtime_ns))


def relabel_for_the_test(source):
    (source / "test/cat/a.png").rename(source / "test/dog/a.png")


@pytest.mark.parametrize("change", [relabel, replace_under_the_same_name_and_time, relabel_for_the_test])
def test_results_are_not_reprinted_for_changed_data(tmp_path, capsys, change):
    source = write_images(write_pets(tmp_path / "pets"), "test/cat/a.png", "test/cat/b.png", "test/dog/c.png")
    run_fit(tmp_path / "run", source=source)
    change(source)
    assert "labels have changed" in error_of(fit_args(tmp_path / "run", source=source), capsys)


def test_an_unfinished_run_is_scored_on_the_test_split_as_it_now_is(tmp_path):
    source = write_images(write_pets(tmp_path / "pets"), "test/cat/a.png", "test/cat/b.png", "test/dog/c.png")
    interrupt(tmp_path / "run", 2, source=source)
    relabel_for_the_test(source)
    counts = run_fit(tmp_path / "run", source=source)["diagnostics"]["confusion"]["counts"]
    assert [sum(row) for row in counts[:2]] == [1, 2]


def test_other_peoples_files_are_not_overwritten(tmp_path, capsys):
    (tmp_path / "config.yaml").write_text("mine")
    assert "holds config.yaml" in error_of(fit_args(tmp_path), capsys)
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_a_reader_that_leaves_early_is_no_error_worth_printing(finished_run):
    with subprocess.Popen([*COMMAND, "status", finished_run], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as status:
        status.stdout.close()
        assert status.stderr.read() == b""
