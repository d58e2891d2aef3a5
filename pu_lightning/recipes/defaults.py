"""The defaults that `fit` shares with `PUModule` and `PUDataModule`."""

import math
from dataclasses import replace
from typing import Any, Literal

from pu_lightning.data.appearance import Appearance
from pu_lightning.errors import require
from pu_lightning.model.backbones import PIXELS, SMALL_CONVNET, Family, backbone_config
from pu_lightning.model.preprocessing import SMALL_IMAGE, Framing, Preprocessing

Auto = Literal["auto"]

DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
LIGHT_BACKBONE = "convnext_atto.d2_in1k"  # For large images, where no default weights are wanted or a teacher leads.
PIXELS_SIZE = 16  # When `auto` chooses them.
SMALLEST_FOR_WEIGHTS = 24  # In smaller images, a pretrained backbone finds little that it knows.
WEIGHT_DECAY = 0.05
MAX_SIZE_FOR_PIXELS = 48  # Their principal components cost the cube of their number.
# A rate that suits a ResNet wipes out what a transformer knows. Larger batches are less noisy, and take more.
_LR_BY_FAMILY: dict[Family, float] = {"transformer": 1e-5, "batch_norm": 1e-3, "other": 2e-4}
_LR_FROM_SCRATCH, _USUAL_BATCH, _LARGE_BATCH = 2e-3, 64, 512
_WARM_UP_SHARE = 0.05
FEWEST_FOR_BATCH_NORM = 16  # The statistics of fewer images are noise, so the ranks pool theirs.
DINOV2_SIZES = (112, 168, 224)  # Whole patches. More pixels help it even on tiny images, and cost their square.
_PIXELS_PER_CORE = 5e7  # About a minute of embedding.


def choose_affordable_size(num_images: int, on_gpu: bool, cores: int) -> int:
    affordable = [size for size in DINOV2_SIZES if on_gpu or num_images * size**2 <= cores * _PIXELS_PER_CORE]
    return max(affordable, default=DINOV2_SIZES[0])


def choose_lr(family: Family | None, batch_size: int = _USUAL_BATCH) -> float:
    """For a pretrained backbone of this family, or else from scratch."""
    if family is None:
        return float(f"{_LR_FROM_SCRATCH * min(_largeness(batch_size), 2):.2g}")
    return float(f"{_LR_BY_FAMILY[family] * math.sqrt(min(batch_size / _USUAL_BATCH, 16)):.2g}")


def choose_warm_up(batch_size: int = _USUAL_BATCH) -> float:
    """The share of the steps in which the rate rises. A large batch has few steps, at a high rate."""
    return _WARM_UP_SHARE * min(_largeness(batch_size), 4)


def _largeness(batch_size: int) -> float:
    return math.sqrt(max(batch_size / _LARGE_BATCH, 1))


def choose_frozen_steps(num_labeled: int) -> int:
    return int(min(300 + round(num_labeled / 20, -2), 1000))


def choose_batch_size(num_images: int, native_size: int, image_size: int | Auto) -> int:
    small_images = native_size <= SMALL_IMAGE and (image_size == "auto" or image_size <= SMALL_IMAGE)
    return (128 if small_images else 64) * (3 if num_images >= 20_000 else 1)


def choose_preprocessing(
    backbone: str,
    arguments: dict[str, Any],
    pretrained: bool,
    image_size: int | Auto,
    images: Appearance,
    framing: Framing = "whole",
    affordable_size: int = DINOV2_SIZES[-1],
    may_enlarge: bool = True,
) -> Preprocessing:
    """`affordable_size` is for DINOv2. Unless it `may_enlarge`, another backbone gets no more than the images have."""
    if images.embedding_width:
        return Preprocessing.for_embeddings(images.embedding_width)
    config, native_size = backbone_config(backbone, arguments), images.size
    channels, _, own_size = config.input_size
    if image_size != "auto":
        size = image_size
    elif "dinov2" in backbone:  # Its own 518 px cost seven times as much as 224.
        size = affordable_size
    elif config.fixed_input_size:
        size = own_size
    elif native_size > SMALL_IMAGE:
        size = own_size if may_enlarge else min(own_size, max(native_size, 96))
    elif backbone == PIXELS:
        size = min(native_size, own_size)
    elif backbone == SMALL_CONVNET:
        size = max(native_size, 16)
    else:  # Enlarging further costs much and adds no detail.
        size = min(own_size, 96 if pretrained else 64)
    require(
        backbone != PIXELS or size <= MAX_SIZE_FOR_PIXELS,
        f"The '{PIXELS}' backbone takes up to {MAX_SIZE_FOR_PIXELS} px. Lower --data.image_size.",
    )
    channels = arguments.get("in_chans", channels)
    geometry = Preprocessing.for_backbone(config, channels, size, native_size, images.grey, framing)
    return replace(geometry, bands=images.bands, value_ranges=images.value_ranges)
