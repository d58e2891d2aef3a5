"""Picks the images worth a look, from the tables that a run wrote."""

import csv
import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.functional import to_pil_image

from pu_lightning.data.augmentation import NUM_DRAWS, Strength, augment
from pu_lightning.data.datamodule import PUDataModule
from pu_lightning.data.decoding import decode_rows
from pu_lightning.data.splits import TRAIN
from pu_lightning.heads import OTHER, UNLABELED
from pu_lightning.preprocessing import Preprocessing
from pu_lightning.results.tables import as_text
from pu_lightning.run_directory import RunDirectory

NUM_SUSPECTS, FINDS_PER_CLASS, MAX_CLASSES, NUM_VIEWS = 20, 10, 30, 20
_THUMBNAIL = Preprocessing(96, 96, 96, grey=False, squash=False, interpolation="bilinear", mean=[], std=[])


class Picture(NamedTuple):
    id: str
    image: Image.Image
    probability: float  # That a suspect's label is wrong, or that a find is of its class.


class Suspect(NamedTuple):
    picture: Picture
    given_label: str
    suggested_label: str


class Gallery(NamedTuple):
    suspects: list[Suspect]
    finds: dict[str, list[Picture]]  # The pile's surest images of each class.
    views: list[Image.Image]  # A batch as the network saw it.


def collect_gallery(run: RunDirectory, data: PUDataModule, views: list[Image.Image]) -> Gallery:
    train = data.splits[TRAIN]
    suspects = {line[0]: line for line in itertools.islice(_lines(run.suspects), NUM_SUSPECTS)}
    surest: dict[str, list[tuple[float, int]]] = defaultdict(list)
    row_of = {}
    for row, line in zip(data.readable_rows(TRAIN).tolist(), _lines(run.predictions), strict=True):
        if train.labels[row] == UNLABELED:
            *_, best_guess, probability = line
            heap = surest[best_guess]
            (heapq.heappush if len(heap) < FINDS_PER_CLASS else heapq.heappushpop)(heap, (float(probability), row))
        elif line[0] in suspects:
            row_of[line[0]] = row

    def picture(row: int, probability: float) -> Picture:
        pixels = decode_rows(train.images, [row], _THUMBNAIL).pixels[0]
        return Picture(train.images.ids([row])[0], Image.fromarray(pixels.numpy()), probability)

    names = {as_text(name): name for name in data.classes}
    return Gallery(
        [
            Suspect(picture(row_of[id], float(p_wrong)), names.get(given, given), names.get(suggested, suggested))
            for id, given, suggested, p_wrong in suspects.values()
        ],
        {
            name: [picture(row, probability) for probability, row in sorted(surest[as_text(name)], reverse=True)]
            for name in [*data.classes[:MAX_CLASSES], OTHER]
            if as_text(name) in surest
        },
        views,
    )


def sample_views(data: PUDataModule, preprocessing: Preprocessing, strength: Strength, flip: bool) -> list[Image.Image]:
    rng = np.random.default_rng(data.seed)
    rows = rng.choice(data.readable_rows(TRAIN), NUM_VIEWS).tolist()
    pixels = decode_rows(data.splits[TRAIN].images, rows, preprocessing).pixels
    draws = torch.from_numpy(rng.uniform(-1, 1, (NUM_VIEWS, NUM_DRAWS))).float()
    return [to_pil_image(view).resize((96, 96)) for view in augment(pixels, draws, preprocessing, strength, flip)]


def _lines(path: Path) -> Iterator[list[str]]:
    with path.open(newline="", encoding="utf-8") as file:
        yield from itertools.islice(csv.reader(file), 1, None)
