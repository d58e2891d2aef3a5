"""Long passes go on where they stopped."""

import signal

import pytest

from pu_lightning import cli
from pu_lightning.commands import predict
from pu_lightning.data import keys, loader
from pu_lightning.data.cache import Cache
from pu_lightning.data.sources.reading import read_images
from pu_lightning.data.sources.source import Choices
from pu_lightning.interruptions import Interrupted
from pu_lightning.model.classifier import Classifier
from tests.faults import TWO_PHASES
from tests.helpers import FROZEN, TINY, fit_args, noisy_image, read_csv, run_fit, write_images, write_shards
from tests.on_ranks import counting


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    for module in (loader, predict):
        monkeypatch.setattr(module, "BATCHES_PER_PART", 1)


def stopped(args, after_parts, folder):
    """Runs a command until it has kept so many parts."""
    infer = Classifier.infer

    def infer_or_stop(*args):
        if len(list(folder.rglob("*.npz"))) >= after_parts:
            raise Interrupted(signal.SIGTERM)
        return infer(*args)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Classifier, "infer", infer_or_stop)
        cli.main([str(arg) for arg in args])


@pytest.mark.parametrize(
    ("args", "model", "kept", "spared"),
    [([], TINY, 4, 4 * 256), (TWO_PHASES, TINY, 3, 3 * 256), ([], FROZEN, 4, 4 * 256)],
    ids=["predicting", "teaching", "frozen"],
)
def test_a_fit_that_is_stopped_in_a_pass_does_not_repeat_its_parts(tmp_path, monkeypatch, args, model, kept, spared):
    inferred, infer = [], Classifier.infer
    monkeypatch.setattr(Classifier, "infer", lambda self, images: inferred.append(len(images)) or infer(self, images))
    whole = run_fit(tmp_path / "whole", *args, model=model, steps=32)
    in_all = sum(inferred)
    stopped(fit_args(tmp_path / "run", *args, model=model, steps=32), kept, tmp_path / "run")
    inferred.clear()
    resumed = run_fit(tmp_path / "run", *args, model=model, steps=32)
    assert sum(inferred) == in_all - spared
    assert read_csv(tmp_path / "run/predictions.csv") == read_csv(tmp_path / "whole/predictions.csv")
    assert resumed["unlabeled_counts"] == whole["unlabeled_counts"]
    assert not list(tmp_path.rglob("*.npz"))


def test_predict_goes_on_where_it_stopped_unless_an_image_has_changed(tmp_path, finished_run):
    images = write_images(tmp_path / "images", *(f"{number:03}.png" for number in range(800)))
    args = ["predict", str(finished_run), str(images), "--output"]
    stopped([*args, tmp_path / "out.csv"], 3, tmp_path)
    assert not (tmp_path / "out.csv").exists()
    noisy_image((200, 200, 200), seed=1).save(images / "300.png")
    with counting() as counts:
        assert cli.main([*args, str(tmp_path / "out.csv")]) == 0
    assert counts["embedded"] == 800 - 2 * 256
    assert cli.main([*args, str(tmp_path / "whole.csv")]) == 0
    assert read_csv(tmp_path / "out.csv") == read_csv(tmp_path / "whole.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["images", "out.csv", "whole.csv"]


def test_a_tar_file_is_listed_again_only_if_it_or_its_index_has_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "_SETTLING_SECONDS", 0)
    shards, choices = write_shards(tmp_path, 3, 4), Choices(cache=Cache(tmp_path / "cache"))

    def listed():
        with counting() as counts:
            images = read_images(str(shards), choices)[0]
        assert images.read([5]) == [(tmp_path / "loose1/cat2.png").read_bytes()]
        return counts["listed"]

    assert [listed(), listed()] == [3, 0]
    index = next((tmp_path / "cache").rglob("*.npz"))
    index.write_bytes(index.read_bytes().replace(b"cat2", b"cat9"))
    assert listed() == 1
    (shards / "0.tar").touch()
    assert listed() == 1
