"""Sources from Python, from the hub, and embeddings."""

import io
import shutil
import zipfile

import datasets
import huggingface_hub
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import pu_lightning
from pu_lightning import UserError, cli
from pu_lightning.data.sources.reading import read_source
from pu_lightning.model.pictures import open_picture
from tests.helpers import (
    error_of,
    labels_by_id,
    noisy_image,
    probabilities,
    python_blocks,
    read_csv,
    write_images,
    write_pets,
)

QUICK = {"model": {"frozen": True, "backbone": "small_convnet"}, "trainer": {"max_steps": 20}}


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    """A frame of paths, labels and ids, and the predictions from the same images as a folder."""
    root = tmp_path_factory.mktemp("objects")
    run = pu_lightning.fit(write_pets(root / "pets"), root / "run", **QUICK)
    rows = read_csv(run.path / "predictions.csv")
    records = [(str(root / "pets" / row["id"]), row["given_label"] or None, f"#{i}") for i, row in enumerate(rows)]
    return pd.DataFrame(records, columns=["path", "label", "id"]), probabilities(run.path / "predictions.csv")


def pixels(frame):
    return np.stack([np.asarray(Image.open(path)) for path in frame.path])


def hugging_face(frame):
    return datasets.Dataset.from_pandas(frame.rename(columns={"path": "image"})).cast_column("image", datasets.Image())


class Triples(torch.utils.data.Dataset):
    def __init__(self, frame):
        self.rows = list(frame.itertuples(index=False))

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, row):
        path, label, name = self.rows[row]
        return transforms.functional.to_tensor(Image.open(path)), label, name


SOURCES = {
    "paths": lambda frame: {"source": frame},
    "index": lambda frame: {"source": frame.set_index("id").rename_axis("name").astype({"label": "category"})},
    "PIL": lambda frame: {"source": frame.assign(path=frame.path.map(Image.open))},
    "Hugging Face": lambda frame: {"source": hugging_face(frame)},
    "torch": lambda frame: {"source": Triples(frame)},
    "array": lambda frame: {"source": pixels(frame), "labels": frame.label, "ids": frame.id},
    "list": lambda frame: {"source": list(frame.path), "labels": list(frame.label), "ids": list(frame.id)},
}


@pytest.mark.parametrize("kind", SOURCES)
def test_an_object_gives_the_folders_result_under_its_own_ids(tmp_path, pets, kind):
    frame, expected = pets
    run = pu_lightning.fit(run_dir=tmp_path, **SOURCES[kind](frame), **QUICK)
    assert probabilities(run.path / "predictions.csv") == pytest.approx(expected, abs=1e-5)
    assert [row["id"] for row in read_csv(run.path / "predictions.csv")] == list(frame.id)
    assert {row["id"] for row in read_csv(run.path / "suspects.csv")} == set(frame.id[:12])
    assert "<code>#" in (run.path / "report.html").read_text()
    assert (
        pu_lightning.fit(run_dir=tmp_path, **SOURCES[kind](frame), **QUICK).summary["metrics"] == run.summary["metrics"]
    )
    again = pu_lightning.load(run.path).predict(SOURCES[kind](frame)["source"])
    assert again.probabilities == pytest.approx(expected, abs=1e-5)
    assert kind in ("array", "list") or again.ids == list(frame.id)


def test_a_frame_may_split_its_rows_or_label_a_folder(tmp_path, pets):
    frame = pets[0][:3].assign(split=["train", "test", None])
    assert labels_by_id(frame) == {"train": {"#0": "cat", "#2": "cat"}, "test": {"#1": "cat"}}
    table = pd.DataFrame({"file": ["a.png", "b.png"], "label": [1, None]})
    assert labels_by_id(write_images(tmp_path, "a.png", "b.png"), labels=table) == {
        "train": {"a.png": "1", "b.png": None}
    }


def test_torchvisions_folder_keeps_its_names_and_a_shuffled_table_its_images(tmp_path, pets):
    folder = ImageFolder(write_images(tmp_path, "cat/a.png", "dog/b.png", "unlabeled/c.png"), transforms.RandomCrop(4))
    assert labels_by_id(Subset(folder, [2, 1])) == {"train": {"unlabeled/c.png": None, "dog/b.png": "dog"}}
    folder = ImageFolder(tmp_path, target_transform=lambda label: 7 if label == 1 else -1)
    assert list(labels_by_id(folder)["train"].values()) == [None, "7", None]
    split = read_source(hugging_face(pets[0]).select([5, 2]))["train"]
    assert split.images.ids([0, 1]) == ["#5", "#2"]
    assert np.array_equal(open_picture(split.images.read([0])[0]), pixels(pets[0])[5])


class Noisy(TensorDataset):
    def __getitem__(self, row):
        return torch.rand(3, 8, 8), 0


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (Noisy(torch.zeros(4)), {}, "random transforms"),
        (np.zeros((4, 8)), {"labels": [0, 1]}, "2 labels for 4 rows"),
        (np.zeros((4, 8)), {"labels": [0, 0, 1, 1], "ids": list("abca")}, "same id"),
        (np.zeros((4, 8)), {}, "No image in the source has a label"),
        (np.zeros(4), {}, "shape"),
        (pd.DataFrame({"a": [1]}), {}, "None of the columns a"),
        (3, {}, "Cannot read a int"),
        ([], {}, "empty"),
    ],
)
def test_an_unusable_object_gets_a_message(tmp_path, source, options, message):
    with pytest.raises(UserError, match=message):
        pu_lightning.fit(source, tmp_path / "run", **options)


RNG = np.random.default_rng(0)
TRUTH = np.arange(600) % 3
VECTORS = (RNG.normal(size=(600, 20)) + 2 * RNG.normal(size=(3, 20))[TRUTH]).astype(np.float32)
LABELS, IDS = np.where((TRUTH < 2) & (np.arange(600) < 180), TRUTH, -1), [f"doc-{row}" for row in range(600)]


def as_parquet(root):
    pd.DataFrame({"id": IDS, "embedding": list(VECTORS), "label": LABELS}).to_parquet(root / "rows.parquet")
    return [root / "rows.parquet"]


def as_npz(root):
    np.savez(root / "rows.npz", embeddings=VECTORS, label=LABELS, id=IDS)
    return [root / "rows.npz"]


def as_npy(root):
    np.save(root / "rows.npy", VECTORS)
    pd.DataFrame({"id": IDS, "label": LABELS}).to_csv(root / "labels.csv", index=False)
    return [root / "rows.npy", "--data.labels", root / "labels.csv"]


@pytest.mark.parametrize("save", [as_parquet, as_npz, as_npy])
def test_embeddings_skip_the_backbone(tmp_path, save, capsys):
    (source, *more), run_dir = map(str, save(tmp_path)), tmp_path / "run"
    args = [
        "fit",
        "--data.source",
        source,
        *more,
        "--trainer.max_steps",
        "150",
        "--wandb.mode",
        "offline",
        "--wandb.images",
        "true",
    ]
    assert "model.flip" in error_of([*args, "--model.flip", "true"], capsys)
    assert "data.image_size" in error_of([*args, "--data.image_size", "32"], capsys)
    assert cli.main([*args, "--run_dir", str(run_dir)]) == 0
    assert "W&B failed" not in capsys.readouterr().out
    assert [row["id"] for row in read_csv(run_dir / "predictions.csv")] == IDS
    expected = probabilities(run_dir / "predictions.csv")
    assert (expected.argmax(axis=1) == TRUTH).mean() > 0.9
    assert "<code>doc-" in (run_dir / "report.html").read_text()
    assert cli.main(["fit", "--config", str(run_dir / "config.yaml")]) == 0

    assert cli.main(["predict", str(run_dir), source, "--output", str(tmp_path / "again.csv")]) == 0
    assert probabilities(tmp_path / "again.csv") == pytest.approx(expected, abs=1e-5)
    with pytest.raises(UserError, match="takes embeddings of 20 numbers"):
        pu_lightning.load(run_dir).predict(noisy_image())


def test_an_array_of_embeddings_with_a_hole_trains_and_exports(tmp_path):
    vectors = np.vstack([VECTORS, np.full(20, np.nan)])
    run = pu_lightning.fit(vectors, tmp_path, labels=[*LABELS, -1], trainer={"max_steps": 50})
    assert read_csv(tmp_path / "skipped.csv") == [{"split": "train", "id": "600", "reason": "it holds NaN or infinity"}]
    assert cli.main(["export", str(run.path)]) == 0
    (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": VECTORS})
    assert exported == pytest.approx(pu_lightning.load(tmp_path).predict(VECTORS).probabilities, abs=1e-4)


def test_the_example_in_the_docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(python_blocks("data.md")[0], names := {})
    assert names["run"].summary["unlabeled_counts"]["cat"]["estimate"] == pytest.approx(70, abs=15)


@pytest.fixture
def on_the_hub(tmp_path, monkeypatch):
    """Puts a folder where the hub's client keeps what it has fetched, and has `datasets` load it from there."""

    def publish(folder):
        repository, commit = tmp_path / "hub/datasets--someone--pets", "0" * 40
        snapshot = shutil.copytree(folder, repository / "snapshots" / commit)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(commit)
        load = datasets.load_dataset
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(datasets, "load_dataset", lambda _name: load(str(snapshot)))
        return "someone/pets"

    return publish


def test_a_hub_folder_keeps_its_pile(tmp_path, on_the_hub):
    files = [f"{split}/{name}/a.png" for split in ("train", "test") for name in ("cat", "dog")]
    found = labels_by_id(on_the_hub(write_images(tmp_path / "pets", *files, "unlabeled/b.png")))
    assert found["train"] == {"cat/a.png": "cat", "dog/a.png": "dog", "unlabeled:b.png": None}
    assert len(found["test"]) == 2


def test_a_hub_data_set_that_is_stored_as_zips(tmp_path, on_the_hub):
    (tmp_path / "pets").mkdir()
    with zipfile.ZipFile(tmp_path / "pets/train.zip", "w") as archive:
        for seed, name in enumerate(["cat/a.png", "dog/b.png"]):
            noisy_image(seed=seed).save(content := io.BytesIO(), "PNG")
            archive.writestr(name, content.getvalue())
    split = read_source(on_the_hub(tmp_path / "pets"))["train"]
    assert split.classes == ["cat", "dog"]
    table = datasets.Dataset.from_dict(
        {"image": [f"zip://{n}::{archive.filename}" for n in ("cat/a.png", "dog/b.png")]}
    )
    loaded = read_source(table.cast_column("image", datasets.Image()))["train"].images
    assert loaded.ids([0, 1]) == ["cat/a.png", "dog/b.png"]
    for images in (split.images, loaded):
        assert np.array_equal(open_picture(images.read([1])[0]), noisy_image(seed=1))
