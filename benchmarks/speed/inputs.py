"""Folders of image files, as users have them. Each file's name starts with its true class."""

import io
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.fitted import Problem
from pu_lightning.data.sources.reading import read_source
from pu_lightning.data.sources.source import Choices
from pu_lightning.data.splits import TEST, TRAIN
from pu_lightning.heads import OTHER


def class_of(file: str) -> str:
    return Path(file).name.rpartition("_")[0]


def _save(content: bytes, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _shuffled(source: Path, *splits: str) -> list[tuple[str, bytes]]:
    """The class and the file of each image."""
    read, found = read_source(str(source), Choices(label_column="label")), []
    for split in (read[name] for name in splits):
        found += zip((split.classes[k] for k in split.labels), split.images.read(range(len(split.labels))), strict=True)
    return [found[place] for place in np.random.default_rng(0).permutation(len(found))]


def write_pile(source: Path, folder: Path, count: int, labels_each: int, known_share: float = 1) -> Path:
    images, seen = _shuffled(source, TRAIN, TEST)[:count], Counter()
    classes = sorted({name for name, _ in images})
    known = classes[: round(known_share * len(classes))]
    for index, (name, content) in enumerate(images):
        name = name if name in known else OTHER
        seen[name] += 1
        place = name if name != OTHER and seen[name] <= labels_each else "unlabeled"
        _save(content, folder / place / f"{name}_{index}.jpg")
    return folder


def write_fully_labeled(source: Path, folder: Path) -> Path:
    for split in (TRAIN, TEST):
        for index, (name, content) in enumerate(_shuffled(source, split)):
            _save(content, folder / split / name / f"{name}_{index}.jpg")
    return folder


def write_jpegs(root: Path, count: int, size: tuple[int, int], looks: int = 100) -> Path:
    """Coloured blotches, in ten classes and a pile of four fifths. A file is as large as a photo of that size."""
    rng, files = np.random.default_rng(0), []
    for _ in range(looks):
        coarse = rng.integers(0, 256, (size[1] // 8, size[0] // 8, 3), np.uint8)
        Image.fromarray(coarse).resize(size).save(file := io.BytesIO(), "JPEG", quality=85)
        files.append(file.getvalue())
    for index in range(count):
        place = "unlabeled" if index % 5 else str(index // 5 % 10)
        # Bytes after its end make an image another one to the cache, which would decode equal files once.
        _save(files[index % looks] + b"%d" % index, root / "images" / place / f"{index}.jpg")
    return root / "images"


def write_pairs(first: Path, second: Path, folder: Path, num_classes: int) -> Path:
    """Many classes with real features: each is a class of `first` with one of the ten of `second`.

    A pair's 768 numbers are stored as a picture of 16 px, which every release can read. A fifth of the classes have no
    label, and a quarter of each other class has one.
    """
    rng, embedded = np.random.default_rng(0), [dict(_embedded(source)) for source in (first, second)]
    for split, count in [(TRAIN, 20_000), (TEST, 3000)]:
        for index in range(count):
            turn, label = divmod(index, num_classes)
            parts = [rng.choice(each[split][k]) for each, k in zip(embedded, divmod(label, 10), strict=True)]
            pixels = (128 + 12 * np.concatenate(parts)).round().clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels.reshape(16, 16, 3)).save(file := io.BytesIO(), "PNG")
            is_known = (label + label // 10) % 5
            place = str(label) if split == TEST or (is_known and turn % 4 == 0) else "unlabeled"
            _save(file.getvalue(), folder / split / place / f"{label}_{index}.png")
    return folder


def _embedded(source: Path) -> Iterator[tuple[str, list[np.ndarray]]]:
    """For each split, the default backbone's features by class. They stay in the usual cache."""
    options = ["--data.label_column=label", "--data.simulate={}", "--model.frozen=true", "--data.image_size=112"]
    problem = Problem([f"--data.source={source}", *options])
    for name, split in [(TRAIN, problem.train), (TEST, problem.test)]:
        features = problem.features(problem.embedder(), name).cpu().numpy()
        yield name, [features[split.labels == label] for label in range(len(split.classes))]
