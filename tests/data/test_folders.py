import os
from pathlib import Path

import pytest

from pu_lightning.data.sources.reading import read_source
from pu_lightning.errors import UserError
from tests.helpers import labels_by_id, recipe_of, write_images


@pytest.mark.parametrize(
    "expected",
    [
        {"train": {"cat/a.png": "cat", "dog/old/b.png": "dog", "unlabeled/c.png": None, "loose.png": None}},
        {"train": {"cat/a.png": "cat", "Unlabelled/x/y/z/c.png": None, "_unlabeled/d.png": None}},
        {"train": {"train/cat/a.png": "cat", "train/unlabeled/b.png": None}, "test": {"test/cat/c.png": "cat"}},
        {"train": {"Train/cat/a.png": "cat", "unlabeled/b.png": None}, "validation": {"Val/dog/c.png": "dog"}},
        {"train": {"cat/a.png": "cat"}, "validation": {"valid/cat/b.png": "cat"}},
        {"train": {"train/a.png": "train", "bus/b.png": "bus"}},
        {"train": {"test_tube/val_1.png": "test_tube", "garbage/[1].png": "garbage", "other/é.png": "other"}},
        {"train": {f"cat/a.{suffix}": "cat" for suffix in ("JPG", "jpeg", "tif", "webp")}},
        {"train": {"cat.png/a.png": "cat.png"}},
        {"train": {"labeled/cat/a.png": "cat", "labeled/dog/b.png": "dog", "unlabeled/c.png": None}},
        {"train": {"labeled/a.png": "labeled", "unlabeled/c.png": None}},
        {"train": {"photos/cat/a.png": "cat", "photos/unlabeled/c.png": None}},
        {"train": {"train_images/cat/a.png": "cat"}, "test": {"test_images/b.png": None}},
        {"train": {"cat/a.png": "cat", "no_label/b.png": None, "cat/c.jp2": "cat"}},
    ],
)
def test_layouts(tmp_path, expected):
    root = write_images(tmp_path / "photos [1]", *(path for split in expected.values() for path in split))
    assert labels_by_id(root) == expected


def test_clutter_and_runs_are_ignored(tmp_path):
    write_images(tmp_path, "cat/a.png", "cat/._a.png", "__MACOSX/cat/a.png", ".thumbs/a.png", "runs/one/media/a.png")
    for name in (".DS_Store", "cat/Thumbs.db", "cat/a.png.json", "runs/one/pu_lightning.json"):
        (tmp_path / name).touch()
    assert labels_by_id(tmp_path) == {"train": {"cat/a.png": "cat"}}


def test_links_are_followed_but_not_in_circles(tmp_path):
    root = write_images(tmp_path / "root", "cat/a.png")
    (root / "dog").symlink_to(write_images(tmp_path / "elsewhere", "b.png"))
    (root / "cat/loop").symlink_to(root)
    (root / "cat/knot").symlink_to(root / "cat/knot")
    assert labels_by_id(root) == {"train": {"cat/a.png": "cat", "dog/b.png": "dog"}}


def test_classes_are_in_natural_order(tmp_path):
    assert read_source(str(write_images(tmp_path, "10/a.png", "2/a.png", "1/a.png")))["train"].classes == [
        "1",
        "2",
        "10",
    ]


@pytest.mark.parametrize(
    ("images", "empty_folder", "message"),
    [
        (["cat/a.png"], "dog", "dog holds no images"),
        (["unlabeled/a.png", "b.png"], "", "No image .* has a label"),
        ([], "cat", "holds no images"),
        (["train/cat/a.png", "extra/b.png"], "", "extra beside its train folder"),
        (["(other)/a.png", "unlabeled/a.png"], "", "has a label"),
        (["cat/a.png", "dog/a.png"], "", "just one label"),
        (["pets/cat/a.png", "pets/dog/a.png", "unlabeled/a.png"], "", "only class, or hold the classes cat, dog"),
    ],
)
def test_unusable_folders_name_the_cause(tmp_path, images, empty_folder, message):
    (write_images(tmp_path, *images) / empty_folder).mkdir(exist_ok=True)
    with pytest.raises(UserError, match=message):
        recipe_of(tmp_path / "run", source=tmp_path)


def test_every_file_is_read_or_counted(tmp_path):
    write_images(tmp_path, "cat/a.png", "unlabeled/b.png", "unlabeled/bare.png")
    (tmp_path / "unlabeled/bare.png").rename(tmp_path / "unlabeled/bare")
    for name in ["README", "unlabeled/film.mp4", *(f"cat/{index}.cr2" for index in range(4))]:
        (tmp_path / name).write_text("something else")
    assert list(labels_by_id(tmp_path)["train"]) == ["cat/a.png", "unlabeled/b.png", "unlabeled/bare"]
    assert read_source(tmp_path).notes[1] == "Ignored 6 other files: 4 × .cr2, 1 × no ending, 1 × .mp4"


def test_lost_and_found_is_ignored_but_not_a_class_that_cannot_be_opened(tmp_path, monkeypatch):
    """Permissions do not stop root, as whom the tests may run."""
    write_images(tmp_path, "cat/a.png", "dog/b.png", "lost+found/c.png")
    closed, scandir = {"lost+found"}, os.scandir

    def guarded(path):
        if Path(path).name in closed:
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    assert labels_by_id(tmp_path) == {"train": {"cat/a.png": "cat", "dog/b.png": "dog"}}
    closed.add("dog")
    with pytest.raises(UserError, match="dog: Permission denied"):
        labels_by_id(tmp_path)
