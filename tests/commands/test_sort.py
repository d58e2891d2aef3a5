import shutil

import numpy as np
import pytest
from PIL import Image

import pu_lightning
from pu_lightning import cli
from tests.helpers import COLOURS, error_of, noisy_image, read_csv, run_fit, write_images, write_pets

PIXELS = {"frozen": True, "backbone": "pixels"}


def files_in(folder):
    return {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("sort")
    source = write_images(write_pets(root / "pets"), "unlabeled/monday/cat0.png", "unlabeled/friday/cat0.png")
    return pu_lightning.fit(source, root / "run", model=PIXELS, trainer={"max_steps": 60})


@pytest.mark.parametrize("copy", [False, True])
def test_each_image_of_the_pile_is_in_the_folder_of_its_best_guess(run, tmp_path, copy):
    pile = [line for line in read_csv(run.path / "predictions.csv") if not line["given_label"]]
    middle = np.median([float(line["best_guess_p"]) for line in pile])
    command = ["sort", run.path, "--output", tmp_path / "sorted", "--confidence", middle, *["--copy"] * copy]
    assert cli.main(list(map(str, command))) == 0
    files = files_in(tmp_path / "sorted")
    assert {path.is_symlink() for path in files.values()} == {not copy}
    assert {path.read_bytes(): name.rpartition("/")[0] for name, path in files.items()} == {
        (run.path.parent / "pets" / line["id"]).read_bytes(): "(doubtful)/" * bool(float(line["best_guess_p"]) < middle)
        + line["best_guess"]
        for line in pile
    }


def test_it_writes_only_a_new_folder_outside_the_source(run, tmp_path, capsys):
    (tmp_path / "mine.txt").touch()
    assert "no empty folder" in error_of(["sort", run.path, "--output", tmp_path], capsys)
    assert "become a part of" in error_of(["sort", run.path, "--output", run.path.parent / "pets/sorted"], capsys)
    assert "no finished run" in error_of(["sort", tmp_path, "--output", tmp_path / "sorted"], capsys)
    assert list(files_in(tmp_path)) == ["mine.txt"]


def test_images_in_an_archive_are_copied_out(tmp_path):
    source = write_pets(tmp_path / "pets")
    run_fit(tmp_path / "run", source=shutil.make_archive(tmp_path / "packed", "zip", source))
    pu_lightning.sort(tmp_path / "run", tmp_path / "sorted")
    assert {path.name: path.read_bytes() for path in files_in(tmp_path / "sorted").values()} == {
        path.name: path.read_bytes() for path in source.glob("unlabeled/*")
    }


def test_images_in_memory_are_written_and_no_name_is_a_path(tmp_path):
    images = [noisy_image(COLOURS["cat" if index % 2 else "dog"], seed=index) for index in range(30)]
    labels = [["../up", "/etc"][index % 2] if index < 12 else None for index in range(30)]
    ids = [f"../../{index}" for index in range(30)]
    run = pu_lightning.fit(images, tmp_path / "run", labels=labels, ids=ids, model=PIXELS, trainer={"max_steps": 60})
    assert pu_lightning.sort(run, tmp_path / "deep/sorted", confidence=0) == {"_._up": 9, "_etc": 9}
    assert len(files_in(tmp_path / "deep/sorted")) == len(files_in(tmp_path / "deep")) == 18
    assert np.array_equal(Image.open(tmp_path / "deep/sorted/_etc/13.png"), images[13])
