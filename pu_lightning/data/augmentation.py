"""Augments a whole batch on the device, each image in its own way.

The random numbers come with the batch, so this is a pure function with fixed shapes: it compiles as one graph, and
an image is treated alike on any number of devices.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pu_lightning.model.preprocessing import Normalisation, Preprocessing, to_unit_range

NUM_DRAWS = 14
Strength = Literal["none", "weak", "strong"]


@dataclass(frozen=True)
class Limits:
    shift: float = 0.0  # A share of the side.
    log_zoom: float = 0.0
    radians: float = 0.0  # Of rotation, and half of it of shear.
    log_colour: float = 0.0  # Gamma, brightness, contrast and saturation.
    cutout: float = 0.0  # A share of the side.


LIMITS: dict[Strength, Limits] = {
    "none": Limits(),
    "weak": Limits(shift=0.08),
    "strong": Limits(shift=0.1, log_zoom=0.15, radians=0.2, log_colour=0.4, cutout=0.5),
}


class Views(nn.Module):
    """From decoded images to what the backbone takes."""

    def __init__(self, preprocessing: Preprocessing, strength: Strength, flip: bool) -> None:
        super().__init__()
        self.preprocessing, self.strength, self.flip = preprocessing, strength, flip
        self.normalise = Normalisation(preprocessing)

    def forward(self, images: Tensor, draws: Tensor | None, weak: bool = False) -> Tensor:
        """Without `draws`, the images are not augmented."""
        if draws is None:
            return self.normalise(self.preprocessing.centre_view(images))
        chunk = self.preprocessing.rows_per_cpu_chunk
        if images.is_cpu and len(images) > 2 * chunk and not torch.compiler.is_compiling():
            return torch.cat([self(*part, weak) for part in zip(images.split(chunk), draws.split(chunk), strict=True)])
        return self.normalise(augment(images, draws, self.preprocessing, "weak" if weak else self.strength, self.flip))


def augment(images: Tensor, draws: Tensor, preprocessing: Preprocessing, strength: Strength, flip: bool) -> Tensor:
    """Views in [0, 1] of decoded images, given `NUM_DRAWS` uniform numbers in [-1, 1] for each."""
    limits = LIMITS[strength]
    geometry, colour, cutout = draws[:, :, None, None].split([7, 4, 3], dim=1)
    size = preprocessing.image_size
    axis = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=images.device)  # The centres of the pixels.
    x, y = axis[None, None, :], axis[None, :, None]
    crop = preprocessing.crop_size / preprocessing.stored_size
    views = _warp(to_unit_range(images), x * crop, y * crop, geometry, limits, flip)
    if limits.log_colour:
        views = _recolour(views, (colour * limits.log_colour).exp())
    if limits.cutout:
        centre_x, centre_y, extent = cutout.unbind(dim=1)
        half_side = extent.abs() * limits.cutout
        covered = ((x - centre_x).abs() < half_side) & ((y - centre_y).abs() < half_side)
        views = views.masked_fill(covered[:, None], 0.5)
    return views


def _warp(views: Tensor, x: Tensor, y: Tensor, draws: Tensor, limits: Limits, flip: bool) -> Tensor:
    """All geometry in one resampling. The grid is built by hand, as autocast would round that of `affine_grid`."""
    shift_x, shift_y, zoom, stretch, rotation, shear, side = draws.unbind(dim=1)
    if flip:
        x = torch.where(side < 0, -x, x)
    x = (x + y * shear * limits.radians / 2) * ((zoom + stretch / 2) * limits.log_zoom).exp()
    y = y * ((zoom - stretch / 2) * limits.log_zoom).exp()
    cos, sin = (rotation * limits.radians).cos(), (rotation * limits.radians).sin()
    grid_x = cos * x - sin * y + 2 * limits.shift * shift_x
    grid_y = sin * x + cos * y + 2 * limits.shift * shift_y
    return F.grid_sample(views, torch.stack([grid_x, grid_y], dim=-1), padding_mode="border", align_corners=False)


def _recolour(views: Tensor, factors: Tensor) -> Tensor:
    gamma, brightness, contrast, saturation = factors.split(1, dim=1)
    views = torch.addcmul(brightness.log(), views.log(), gamma).exp()  # On a CPU, `pow` is slower.
    views = torch.lerp(views.mean(dim=(1, 2, 3), keepdim=True), views, contrast.sqrt())
    if views.shape[1] > 1:
        views = torch.lerp(views.mean(dim=1, keepdim=True), views, saturation)
    return views.clamp(0, 1)
