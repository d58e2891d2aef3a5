"""Picks the images worth a look."""

import itertools
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.functional import to_pil_image

from pu_lightning.data.augmentation import NUM_DRAWS, augment
from pu_lightning.data.decoding import decode_rows
from pu_lightning.data.images import Images
from pu_lightning.heads import OTHER, UNLABELED
from pu_lightning.recipes.evidence import Evidence
from pu_lightning.recipes.plan import Plan
from pu_lightning.results.pages import picture_of
from pu_lightning.results.suspects import SUSPECT, rank_suspects

NUM_SUSPECTS, NUM_RANDOM, NUM_SUREST, MAX_CLASSES, NUM_VIEWS = 20, 6, 3, 30, 20
_THUMBNAIL_SIDE, _VIEW_SIDE = 160, 96


class Picture(NamedTuple):
    id: str
    image: Image.Image | None  # An embedding has none.
    probability: float  # That a suspect's label is wrong, or that a find is of its class.


class PicturedSuspect(NamedTuple):
    picture: Picture
    given_label: str
    suggested_label: str


class Finds(NamedTuple):
    """Among the images of the pile that the model gives to one class."""

    at_random: list[Picture]
    surest: list[Picture]


class Gallery(NamedTuple):
    suspects: list[PicturedSuspect]
    finds: dict[str, Finds]
    views: list[Image.Image]  # A batch as the network saw it.


def collect_gallery(evidence: Evidence, images: Images, plan: Plan) -> Gallery:
    def picture(row: int, probability: float) -> Picture:
        image = picture_of(images, int(row), plan.preprocessing, _THUMBNAIL_SIDE)
        return Picture(images.ids([row])[0], image, float(probability))

    suspects = [
        PicturedSuspect(picture(row, p_wrong), given, suggested)
        for row, given, suggested, p_wrong in itertools.islice(rank_suspects(evidence), NUM_SUSPECTS)
        if p_wrong >= SUSPECT
    ]
    guesses, sureness = evidence.table["best_guess"], evidence.table["best_guess_p"]
    rng = np.random.default_rng(plan.seed)
    is_open = evidence.in_pile & (evidence.answers["class"] == UNLABELED)
    sizes, finds = np.bincount(guesses[is_open], minlength=len(evidence.classes)), {}
    largest = np.argsort(-sizes, kind="stable")[:MAX_CLASSES]
    for index, name in enumerate(evidence.classes):
        if sizes[index] and (index in largest or name == OTHER):
            found = np.flatnonzero(is_open & (guesses == index))
            chosen = rng.permutation(found)[:NUM_RANDOM], found[np.argsort(-sureness[found])[:NUM_SUREST]]
            finds[name] = Finds(*([picture(evidence.rows[at], sureness[at]) for at in each] for each in chosen))
    views = [] if plan.preprocessing.embedding_width else _sample_views(images, evidence.rows, plan)
    return Gallery(suspects, finds, views)


def _sample_views(images: Images, rows: np.ndarray, plan: Plan) -> list[Image.Image]:
    rng = np.random.default_rng(plan.seed)
    pixels = decode_rows(images, plan.preprocessing, rng.choice(rows, NUM_VIEWS)).pixels
    draws = torch.from_numpy(rng.uniform(-1, 1, (NUM_VIEWS, NUM_DRAWS))).float()
    views = augment(pixels, draws, plan.preprocessing, plan.augmentation, plan.flip)
    return [to_pil_image(view).resize((_VIEW_SIDE,) * 2) for view in views]
