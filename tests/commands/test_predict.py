import shutil

import pytest

from pu_lightning import cli
from tests.helpers import error_of, read_csv, run_fit, write_images, write_pets


def predict(model, images, output):
    assert cli.main(["predict", str(model), str(images), "--output", str(output)]) == 0
    return {row["id"]: row for row in read_csv(output)}


@pytest.mark.parametrize("kind", ["digits", "photos"])
def test_the_model_folder_alone_reproduces_the_runs_predictions(tmp_path, kind):
    source = "digits" if kind == "digits" else write_pets(tmp_path / "pets", size=(90, 70))
    run_fit(tmp_path / "run", "--model.backbone", "small_convnet", source=source, steps=30)
    predicted = predict(shutil.move(tmp_path / "run/model", tmp_path / "moved"), source, tmp_path / "out.csv")
    rows = read_csv(tmp_path / "run/predictions.csv")
    assert len(predicted) == len(rows)
    for row in rows:
        again = predicted[row["id"]]
        assert again.keys() == row.keys() - {"given_label", "best_guess", "best_guess_p"}
        assert again["prediction"] == row["prediction"]
        assert all(float(again[key]) == pytest.approx(float(row[key]), abs=1e-5) for key in row if key[:2] == "p_")


def test_one_file_and_a_folder_with_a_broken_one(finished_run, tmp_path, capsys):
    images = write_images(tmp_path / "images", "a.jpg", "train/deep/b.png", size=(50, 30))
    (images / "broken.png").touch()
    assert list(predict(finished_run, images / "a.jpg", tmp_path / "out.csv")) == ["a.jpg"]
    assert list(predict(finished_run, images, tmp_path / "out.csv")) == ["a.jpg", "train/deep/b.png"]
    assert "Skipped broken.png" in capsys.readouterr().out


def test_bad_arguments(finished_run, tmp_path, capsys):
    output = ["--output", tmp_path / "out.csv"]
    assert "holds no model" in error_of(["predict", tmp_path, "digits", *output], capsys)
    assert "holds no images" in error_of(["predict", finished_run, tmp_path, *output], capsys)
    own = ["--output", finished_run / "predictions.csv"]
    assert "belongs to a run" in error_of(["predict", finished_run, "digits", *own], capsys)
    assert not list(tmp_path.iterdir())
