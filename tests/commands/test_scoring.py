import json

from pu_lightning import cli
from tests.helpers import error_of, run_fit, write_images, write_pets


def test_test_repeats_the_runs_own_score(finished_run, capsys):
    accuracy = json.loads((finished_run / "summary.json").read_text())["metrics"]["test/accuracy"]
    for args in ([str(finished_run)], ["--config", str(finished_run / "config.yaml")]):
        assert cli.main(["test", *args]) == 0
        assert f"Test: accuracy {accuracy:.1%}" in capsys.readouterr().out
    assert "no validation split" in error_of(["validate", finished_run], capsys)


def test_splits_and_new_sources_are_scored_by_class_name(tmp_path, capsys):
    pets = write_images(write_pets(tmp_path / "pets", unlabeled=0), "val/dog/a.png")
    run_fit(tmp_path / "run", source=pets, steps=40)
    capsys.readouterr()
    assert cli.main(["validate", str(tmp_path / "run")]) == 0
    assert "Validation: accuracy 100.0%" in capsys.readouterr().out
    new = write_images(tmp_path / "new", "dog/a.png", "ant/b.png")
    assert cli.main(["test", str(tmp_path / "run"), "--data.source", str(new)]) == 0
    assert "Test: accuracy 50.0%" in capsys.readouterr().out
