"""From an image as users store it to the backbone's input: `decode` runs once, the rest per batch on the device."""

import json
from dataclasses import dataclass
from typing import Literal, Self, TypeGuard

import numpy as np
import torch
from PIL import Image, ImageOps
from timm.models import PretrainedCfg
from torch import Tensor, nn
from torch.nn import functional as F

from pu_lightning.model import contrast
from pu_lightning.model.pictures import RawImage, as_shown, from_bytes, open_picture

Framing = Literal["whole", "centre"]

SMALL_IMAGE = 64  # Up to this many pixels a side, images are kept whole.


@dataclass(frozen=True)
class Preprocessing:
    """An image is decoded to `stored_size`, centre-cropped to `crop_size`, resized to `image_size` and normalised."""

    stored_size: int
    crop_size: int
    image_size: int
    grey: bool
    squash: bool  # Stretch the image to a square, rather than cut one from its middle.
    interpolation: str
    mean: list[float]
    std: list[float]
    bands: list[int] | None = None
    # Black and white in images of over 8 bits, by `contrast.kind_of`. Format 1 had none, and went by their type.
    value_ranges: dict[str, contrast.Range] | None = None
    embedding_width: int | None = None  # If the inputs are embeddings, to which nothing else here applies.

    @classmethod
    def for_backbone(
        cls, config: PretrainedCfg, channels: int, image_size: int, native_size: int, grey: bool, framing: Framing
    ) -> Self:
        small = native_size <= SMALL_IMAGE
        is_whole = small or framing == "whole"
        crop_size = min(native_size, image_size) if small else image_size
        mean, std = (
            list(values) if len(values) == channels else [float(np.mean(values))] * channels
            for values in (config.mean, config.std)
        )
        return cls(
            stored_size=crop_size if is_whole else int(image_size / min(config.crop_pct, 1)),
            crop_size=crop_size,
            image_size=image_size,
            grey=grey or channels == 1,
            squash=is_whole or config.crop_mode != "center",
            interpolation=config.interpolation,
            mean=mean,
            std=std,
        )

    @classmethod
    def for_embeddings(cls, width: int) -> Self:
        return cls(1, 1, 1, grey=False, squash=True, interpolation="", mean=[0], std=[1], embedding_width=width)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        if self.embedding_width:
            return (self.embedding_width,)
        return self.stored_size, self.stored_size, 1 if self.grey else 3

    @property
    def stored_dtype(self) -> type[np.generic]:
        return np.float32 if self.embedding_width else np.uint8

    @property
    def decoding(self) -> str:
        """All that `decode` depends on."""
        return json.dumps([self.stored_shape, self.squash, self.interpolation, self.bands, self.value_ranges])

    @property
    def rows_per_batch(self) -> int:
        """How many images to decode or to score at once."""
        return int(np.clip(2**21 // max(self.stored_size, self.image_size) ** 2, 4, 256))

    @property
    def rows_per_cpu_chunk(self) -> int:
        """A CPU is twice as fast on a few images at a time, whose intermediate results stay in its cache."""
        return max(2**18 // self.image_size**2, 1)

    def decode(self, raw: RawImage) -> np.ndarray:
        """What a viewer would show, as an array of `stored_shape`."""
        if self.embedding_width or is_embedding(raw):
            return self._checked_embedding(raw)
        size = (self.stored_size, self.stored_size)
        image = self._opened(raw, size, "L" if self.grey else "RGB")
        resample = Image.Resampling[self.interpolation.upper()]
        image = image.resize(size, resample) if self.squash else ImageOps.fit(image, size, resample)
        return np.asarray(image).reshape(self.stored_shape)

    def show(self, raw: RawImage, side: int) -> Image.Image:
        """For people: whole, in its own proportions, and at most this large."""
        image = self._opened(raw, (side, side), "RGB").copy()  # The caller's own image must keep its size.
        image.thumbnail((side, side))
        return image

    def centre_view(self, images: Tensor) -> Tensor:
        """The unaugmented view of decoded images."""
        start = (self.stored_size - self.crop_size) // 2
        view = to_unit_range(images[:, start : start + self.crop_size, start : start + self.crop_size])
        return view if self.crop_size == self.image_size else F.interpolate(view, self.image_size, mode="bilinear")

    def _opened(self, raw: RawImage, size: tuple[int, int], mode: str) -> Image.Image:
        image = open_picture(raw, self.bands)
        if isinstance(image, np.ndarray):
            image = from_bytes(contrast.to_bytes(image, *self._range_for(image)))
        elif image is not raw:
            image.draft(None, size)  # JPEGs decode several times faster at reduced scale.
        return as_shown(image, mode)

    def _range_for(self, values: np.ndarray) -> contrast.Range:
        """An image of a kind that the training images were not has to be scaled by itself."""
        if self.value_ranges is None:
            return contrast.range_by_type(values)
        known = self.value_ranges.get(contrast.kind_of(values))
        return known or contrast.common_range([contrast.range_of(values) or (0, 1)])

    def _checked_embedding(self, raw: RawImage) -> np.ndarray:
        if not (is_embedding(raw) and len(raw) == self.embedding_width):
            wanted = f"embeddings of {self.embedding_width} numbers" if self.embedding_width else "images"
            raise ValueError(f"the model takes {wanted}")
        if not np.isfinite(vector := raw.astype(np.float32)).all():
            raise ValueError("it holds NaN or infinity")
        return vector


class Normalisation(nn.Module):
    """The last step: from views in [0, 1] to what the backbone takes."""

    mean: Tensor
    std: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(preprocessing.mean)[:, None, None])
        self.register_buffer("std", torch.tensor(preprocessing.std)[:, None, None])

    def forward(self, views: Tensor) -> Tensor:
        normalised = (views - self.mean) / self.std  # Also broadcasts grey to the backbone's channels.
        return normalised.contiguous(memory_format=torch.channels_last)


def to_unit_range(images: Tensor) -> Tensor:
    """uint8 (rows, height, width, channels) to float (rows, channels, height, width) in [0, 1]."""
    return images.permute(0, 3, 1, 2) / 255


def is_embedding(raw: RawImage) -> TypeGuard[np.ndarray]:
    return isinstance(raw, np.ndarray) and raw.ndim == 1
