from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from pu_lightning.data.augmentation import NUM_DRAWS, Views, augment
from pu_lightning.model.preprocessing import Preprocessing

CROPPED = Preprocessing(20, 16, 16, grey=False, squash=False, interpolation="bilinear", mean=[0] * 3, std=[1] * 3)
ENLARGED = replace(CROPPED, crop_size=20, image_size=40)
GENERATOR = torch.Generator().manual_seed(0)
IMAGES = torch.randint(256, (1, 20, 20, 3), dtype=torch.uint8, generator=GENERATOR).expand(8, -1, -1, -1)
DRAWS = torch.rand(8, NUM_DRAWS, generator=GENERATOR) * 2 - 1


@pytest.mark.parametrize("preprocessing", [CROPPED, ENLARGED])
def test_no_augmentation_is_the_view_of_prediction(preprocessing):
    assert_close(augment(IMAGES, DRAWS, preprocessing, "none", False), preprocessing.centre_view(IMAGES))


def test_flip_mirrors_some_images():
    views, plain = augment(IMAGES, DRAWS, CROPPED, "none", True), CROPPED.centre_view(IMAGES)[0]
    mirrored = [torch.allclose(view, plain.flip(-1), atol=1e-5) for view in views]
    assert 0 < sum(mirrored) < len(views)


@pytest.mark.parametrize("strength", ["weak", "strong"])
def test_each_image_depends_on_its_own_draws_alone(strength):
    views = augment(IMAGES, DRAWS, CROPPED, strength, True)
    assert len(views.unique(dim=0)) == len(views)
    assert 0 <= views.min() <= views.max() <= 1
    assert_close(augment(IMAGES[5:], DRAWS[5:], CROPPED, strength, True), views[5:])


def test_a_batch_that_is_split_for_the_cpu_gives_the_same_views():
    large = replace(CROPPED, image_size=300)
    assert len(IMAGES) > 2 * large.rows_per_cpu_chunk
    views = Views(large, "strong", flip=True)
    assert_close(views(IMAGES, DRAWS)[5:], views(IMAGES[5:], DRAWS[5:]))


def test_mixed_precision_does_not_round_the_geometry():
    with torch.autocast("cpu", torch.bfloat16):
        views = augment(IMAGES, DRAWS, CROPPED, "strong", True)
    assert_close(views, augment(IMAGES, DRAWS, CROPPED, "strong", True))
