"""Few-label problems made from Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), whose answers are known."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pu_lightning.data.sources.reading import read_source

FASHION_MNIST = "/usr/share/datasets/fashion-mnist"  # apt-get install dataset-fashion-mnist
FROZEN = ["--model.backbone=resnet18.a1_in1k", "--data.image_size=64", "--model.frozen=true"]
SIX, TEN = [0, 1, 2, 5, 7, 8], list(range(10))


@dataclass(frozen=True)
class Scenario:
    known: list[list[int]]
    label_frequencies: list[float]
    wrong_labels: float = 0.0
    labels_on_garbage: float = 0.0
    sizes: dict[int, int] | None = None  # Training images by class, if not all of them.

    def arguments(self, directory: Path, seed: int) -> list[str]:
        """Those of `fit` that set the problem."""
        names = ["+".join(map(str, group)) for group in self.known]
        simulate = {
            "classes": dict(zip(names, self.known, strict=True)),
            "label_frequency": dict(zip(names, self.label_frequencies, strict=True)),
            "wrong_labels": self.wrong_labels,
            "labels_on_garbage": self.labels_on_garbage,
        }
        source = _write_subset(directory, self.sizes, seed) if self.sizes else FASHION_MNIST
        return [f"--data.source={source}", f"--data.simulate={json.dumps(simulate)}", f"--seed_everything={seed}"]


def _each(classes: list[int]) -> list[list[int]]:
    return [[label] for label in classes]


def _small_pile(sizes: list[int], labels: list[int]) -> Scenario:
    """5,000 images and 400 labels, of which 14 are flipped and 6 sit on garbage."""
    frequencies = [count / size for count, size in zip(labels, sizes, strict=True)]
    return Scenario(
        _each(SIX), frequencies, 14 / 400, 6 / 400, dict.fromkeys(TEN, 375) | dict(zip(SIX, sizes, strict=True))
    )


SCENARIOS = {
    "small-pile": _small_pile([800, 600, 500, 400, 700, 500], [160, 30, 100, 20, 70, 20]),
    "small-pile-unequal": _small_pile([1500, 150, 800, 200, 600, 250], [150, 30, 80, 30, 60, 50]),
    "small-closed": Scenario(_each(TEN), [0.08] * 10, sizes=dict.fromkeys(TEN, 500)),
}


def _write_subset(directory: Path, sizes: dict[int, int], seed: int) -> Path:
    """Random images as IDX files. The test split has the same proportions, at two fifths of the size."""
    rng, splits = np.random.default_rng(seed), read_source(FASHION_MNIST)
    for prefix, split, share in [("train", splits["train"], 1), ("t10k", splits["test"], 0.4)]:
        drawn = [rng.permutation(np.flatnonzero(split.labels == c))[: round(n * share)] for c, n in sizes.items()]
        rows = rng.permutation(np.concatenate(drawn))
        for name, array in [("images-idx3", np.stack(split.images.read(rows))), ("labels-idx1", split.labels[rows])]:
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            (directory / f"{prefix}-{name}-ubyte").write_bytes(header + array.astype(np.uint8).tobytes())
    return directory
