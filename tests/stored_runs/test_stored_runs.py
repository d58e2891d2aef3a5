"""Runs that earlier releases stored, as `make.py` describes."""

import json
import shutil
from pathlib import Path

import pytest

import pu_lightning
from pu_lightning import cli
from tests.helpers import probabilities, read_csv, run_fit, write_pets
from tests.stored_runs.make import INTERRUPTED, MODELS, ORIGIN


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format_*")), ids=lambda path: path.name)
def stored(request, tmp_path):
    root = shutil.copytree(request.param, tmp_path / "stored")
    for config in root.glob("*/config.yaml"):
        config.write_text(config.read_text().replace(str(ORIGIN), str(root)))
    return root


def counts(run_dir):
    counted = json.loads((run_dir / "summary.json").read_text())["unlabeled_counts"]
    return [count["estimate"] for count in counted.values()]


@pytest.mark.parametrize("name", MODELS)
def test_a_finished_run_opens_and_predicts_the_same(stored, name, capsys):
    run_dir, pets = stored / name, stored / "pets"
    before = {path: path.read_bytes() for path in run_dir.rglob("*") if path.is_file()}
    paths = [pets / row["id"] for row in read_csv(run_dir / "predictions.csv")]
    predicted = pu_lightning.load(run_dir).predict(paths).probabilities
    assert predicted == pytest.approx(probabilities(run_dir / "predictions.csv"), abs=1e-5)

    assert cli.main(["fit", "--config", str(run_dir / "config.yaml")]) == 0
    assert "already finished" in capsys.readouterr().out
    assert cli.main(["status", str(run_dir)]) == 0
    assert "40/40" in capsys.readouterr().out
    assert cli.main(["test", str(run_dir), "--data.source", str(write_pets(stored / "other"))]) == 0
    assert "Test: accuracy" in capsys.readouterr().out
    assert pu_lightning.review(run_dir, stored / "answers.csv", audit=5, next=2).page.exists()
    assert sum(pu_lightning.sort(run_dir, stored / "sorted").values()) == len(list(pets.glob("unlabeled/*")))
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("name", INTERRUPTED)
def test_an_interrupted_run_ends_as_it_did_in_its_own_release(stored, name, capsys):
    whole = INTERRUPTED[name][0]
    model = [str(arg).replace(str(ORIGIN), str(stored)) for arg in MODELS[whole]]
    run_fit(stored / name, source=stored / "pets", model=model, steps=40)
    assert "Resuming" in capsys.readouterr().out
    resumed, expected = (probabilities(stored / run / "predictions.csv") for run in (name, whole))
    assert resumed == pytest.approx(expected, abs=1e-3)  # Another CPU rounds in another way.
    assert counts(stored / name) == pytest.approx(counts(stored / whole), abs=0.11)


@pytest.mark.parametrize("name", MODELS)
def test_a_stored_config_repeats_its_run_in_a_new_directory(stored, name):
    assert cli.main(["fit", "--config", str(stored / name / "config.yaml"), "--run_dir", str(stored / "again")]) == 0
    again, expected = (read_csv(stored / run / "predictions.csv") for run in ("again", name))
    assert [row["best_guess"] for row in again] == [row["best_guess"] for row in expected]


def test_stored_answers_find_their_images_by_content(tmp_path):
    here = Path(__file__).parent
    pets = shutil.copytree(here / "format_3/pets", tmp_path / "pets")
    for path in list(pets.glob("unlabeled/*")):
        path.rename(path.with_name(f"renamed_{path.name}"))
    summary = run_fit(tmp_path / "run", "--data.answers", here / "answers_1.csv", source=pets, model=MODELS["frozen"])
    assert (summary["answers"], summary["audit"]["images"], summary["audit"]["not_covered"]) == (14, 12, 0)
